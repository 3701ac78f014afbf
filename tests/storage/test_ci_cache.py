import numpy as np
import pytest

from converter.storage import ci_cache
from converter.storage.ci_cache import remove_private_data
from converter.storage.workspace import open_workspace
from tests.leaks import find_marks
from tests.storage.test_publishing import read_files, write

MARKS = {"private": b"PRIVATE"}


def publish_files(workspace, directory, files):
    with workspace.create_staging_directory() as staged:
        write(staged, files)
        if directory == "rk3588":
            np.savez_compressed(staged / "recipe/photos.npz", pixels=np.frombuffer(b"PRIVATE" * 99, np.uint8))
        workspace.get_directory(directory).publish_files(staged)


def test_only_allow_listed_outputs_and_the_users_files_remain(tmp_path):
    with open_workspace(tmp_path) as workspace:
        publish_files(workspace, ".", {"model.onnx": "model", "future.html": "PRIVATE"})
        publish_files(workspace, "detect", {"PRIVATE.jpg": "PRIVATE"})
        publish_files(
            workspace, "rk3588", {"a.rknn": "model", "recipe/recipe.json": "", "report.md": "PRIVATE"}
        )
        publish_files(workspace, "rk3588/estimate", {"report.html": "PRIVATE"})
        publish_files(
            workspace, "rv1126", {"board/selftest/photo1.ppm": "PRIVATE", "selftest.npz": "PRIVATE"}
        )
        write(tmp_path, {"logs/toolkit2-a.log": "PRIVATE", "logs/mine.txt": "", "rk3588/main.c": "mine"})
        workspace.cache.open_namespace("future namespace", "key").put(b"PRIVATE" * 9999)
        workspace.cache.open_namespace("float boxes", "key").put(b"boxes", "digest")
        workspace.cache.ensure_directory(
            "shared frames", "key", lambda directory: write(directory, {"a": "PRIVATE"})
        )
        write(tmp_path, {".yolo2rknn/files/killed/a": "PRIVATE"})
    assert ("private", "rk3588/recipe/photos.npz") in find_marks(tmp_path, MARKS)
    with open_workspace(tmp_path) as workspace:
        remove_private_data(workspace)
        assert workspace.cache.open_namespace("float boxes", "key").get("digest") == b"boxes"
    assert find_marks(tmp_path, MARKS) == set()
    assert {name for name in read_files(tmp_path) if "/." not in name} == {
        "model.onnx",
        "rk3588/a.rknn",
        "rk3588/recipe/recipe.json",
        "rk3588/main.c",
        "logs/mine.txt",
    }


def test_a_nested_output_directory_or_copy_of_a_build_is_not_cleaned(tmp_path):
    files = {"other": "conversion.json", "other/passed/a-rv1126": "a.rknn", "backup": "manifest.json"}
    with open_workspace(tmp_path) as workspace:
        for directory, name in files.items():
            publish_files(workspace, directory, {name: "content"})
        expected = read_files(tmp_path)
        remove_private_data(workspace)
    assert read_files(tmp_path) == expected


def test_a_pass_that_cannot_be_redacted_does_not_stop_the_others(tmp_path, monkeypatch):
    attempted = set()

    def fail_redaction(workspace, path):
        attempted.add(path.name)
        raise PermissionError

    write(tmp_path, {"passed/a-rv1126/a.rknn": "", "passed/b-rv1126/b.rknn": ""})
    monkeypatch.setattr(ci_cache, "redact_passed_build", fail_redaction)
    with open_workspace(tmp_path) as workspace, pytest.raises(PermissionError):
        remove_private_data(workspace)
    assert attempted == {"a-rv1126", "b-rv1126"}
