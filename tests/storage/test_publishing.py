"""Publishing made-up outputs: cut short at every step, and among the user's files."""

import errno
import itertools
import os
import shutil
from functools import partial
from pathlib import Path

import pytest

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.storage.workspace import open_workspace

OLD = {"manifest.json": "old", "recipe/a.txt": "old", "report.json": "old"}
NEW = {"manifest.json": "new", "recipe/b.txt": "new", "x.rknn": "new"}


def write(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def read_files(directory):
    files = {str(path.relative_to(directory)): path for path in directory.rglob("*") if path.is_file()}
    return {name: path.read_text() for name, path in files.items() if not name.startswith(".")}


def publish_files(out, files, outdated=()):
    with open_workspace(out) as workspace, workspace.create_staging_directory() as staged:
        write(staged, files)
        workspace.get_directory("chip").publish_files(staged, outdated)


class Killed(BaseException):
    pass


def run_until_killed(steps, monkeypatch, work):
    """Whether `work` was cut short. After that many changes to the disk, none succeeds, as with SIGKILL."""
    left = [steps]

    def wrap_with_kill(real):
        def call_or_kill(*arguments, **options):
            left[0] -= 1
            if left[0] < 0:
                raise Killed
            return real(*arguments, **options)

        return call_or_kill

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink", "rmdir"):
            patch.setattr(os, name, wrap_with_kill(getattr(os, name)))
        try:
            work()
        except Killed:
            return True
    return False


def test_a_publication_killed_at_any_step_is_whole_by_the_next_run(tmp_path, monkeypatch):
    states = []
    for steps in itertools.count():
        out = tmp_path / str(steps)
        publish_files(out, OLD)
        with open_workspace(out) as workspace, workspace.create_staging_directory() as staged:
            write(staged, NEW)
            if not run_until_killed(
                steps,
                monkeypatch,
                lambda: workspace.get_directory("chip").publish_files(staged, ["report.json"]),
            ):
                break
        assert "manifest.json" not in read_files(out / "chip") or read_files(out / "chip") in (OLD, NEW)
        shutil.rmtree(out / ".yolo2rknn")
        with open_workspace(out) as workspace:
            assert (
                workspace.get_directory("chip").list_intact_files().keys() == read_files(out / "chip").keys()
            )
        states.append(read_files(out / "chip"))
    assert states == [OLD] * states.count(OLD) + [NEW] * states.count(NEW) and (states[0], states[-1]) == (
        OLD,
        NEW,
    )


def test_a_first_publication_killed_at_any_step_leaves_all_files_or_no_directory(tmp_path, monkeypatch):
    for steps in itertools.count():
        with (
            open_workspace(tmp_path / str(steps)) as workspace,
            workspace.create_staging_directory() as staged,
        ):
            write(staged, NEW | {"SHA256SUMS": ""})
            directory = workspace.get_directory("passed/a")
            if not run_until_killed(steps, monkeypatch, partial(directory.publish_files, staged)):
                break
        assert "SHA256SUMS" not in read_files(directory.path) or "x.rknn" in read_files(directory.path)
        with open_workspace(tmp_path / str(steps)):
            assert not directory.path.exists() or read_files(directory.path) == NEW | {"SHA256SUMS": ""}
    assert steps > 3


@pytest.mark.parametrize(
    ("names", "expected"),
    [([".a-rv1126.old", ".a-rv1126.new"], ".a-rv1126.old"), (["a-rv1126", ".a-rv1126.old"], "a-rv1126")],
)
def test_a_pass_that_release_0_2_was_replacing_when_killed_is_recovered(tmp_path, names, expected):
    write(tmp_path / "passed", {f"{name}/x.rknn": name for name in names})
    with open_workspace(tmp_path):
        assert [path.name for path in (tmp_path / "passed").iterdir()] == ["a-rv1126"]
    assert read_files(tmp_path / "passed/a-rv1126") == {"x.rknn": expected}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("manifest.json", '{"format": 2}'),
        ("manifest.json", '{"format": 1, "tools": {"yolo2rknn": "10.0.0"}}'),
        ("report.json", '{"format": 2}'),
    ],
)
def test_a_record_of_a_later_release_is_not_replaced(tmp_path, name, content):
    publish_files(tmp_path, {name: content})
    with pytest.raises(InputError) as caught:
        publish_files(tmp_path, OLD)
    assert caught.value.code is ErrorCode.BUILD_NEWER and read_files(tmp_path / "chip") == {name: content}


def test_other_files_stay_also_in_a_copy_with_no_cache(tmp_path):
    user_files = {"recipe/notes.txt": "mine", "main.c": "mine", "report.json": "edited"}
    publish_files(tmp_path / "first", OLD)
    write(tmp_path / "first/chip", user_files)
    shutil.copytree(tmp_path / "first/chip", tmp_path / "second/chip")
    publish_files(tmp_path / "second", NEW, ["report.json"])
    assert read_files(tmp_path / "second/chip") == NEW | user_files


@pytest.mark.parametrize("name", ["manifest.json", "x.rknn", "recipe/b.txt", "x.rknn/inside"])
def test_a_file_in_conflict_is_named_and_nothing_changes(tmp_path, name):
    publish_files(tmp_path, OLD)
    write(tmp_path / "chip", {name: "mine"})
    with pytest.raises(InputError, match=name.removesuffix("/inside")):
        publish_files(tmp_path, NEW)
    assert read_files(tmp_path / "chip") == OLD | {name: "mine"}


def test_a_link_to_another_disk_works_and_blocks_nothing_once_it_is_gone(tmp_path, monkeypatch):
    out, disk, rename = tmp_path / "out", tmp_path / "disk", os.rename

    def rename_within_disk(source, target):
        if len({Path(path).resolve().is_relative_to(disk) for path in (source, target)}) > 1:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        rename(source, target)

    monkeypatch.setattr(os, "rename", rename_within_disk)
    out.mkdir()
    disk.mkdir()
    (out / "chip").symlink_to(disk)
    publish_files(out, OLD)
    publish_files(out, NEW, ["report.json"])
    assert read_files(disk) == NEW
    shutil.rmtree(disk)
    with pytest.raises(InputError, match="chip"):
        publish_files(out, OLD)
    (out / "chip").unlink()
    publish_files(out, OLD)
    assert read_files(out / "chip") == OLD


def test_a_failed_publication_fails_once(tmp_path, monkeypatch):
    def raise_read_only(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    publish_files(tmp_path, OLD)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="Read-only"):
        patch.setattr(Path, "unlink", raise_read_only)
        publish_files(tmp_path, NEW, ["report.json"])
    publish_files(tmp_path, OLD, ["x.rknn"])
    assert read_files(tmp_path / "chip") == OLD
