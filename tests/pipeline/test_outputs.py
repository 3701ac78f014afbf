"""Nothing good is lost: the last pass, the user's files, and outputs that were edited."""

import json
import shutil

import pytest

import converter
from converter.pipeline import inference
from converter.pipeline.context import open_build_context
from tests.projects import assert_cli_error, compute_sha256, verify_checksums

PASSED = "passed/demo-rv1126"
OTHER_FILE = {"keep_classes": ["vehicle", "person", "bike"]}


def append_newline(path):
    """Still valid as JSON and as C."""
    path.write_bytes(path.read_bytes() + b"\n")


def test_a_pass_is_kept_whole(fake_toolkit1_project):
    passed_files, latest = (
        fake_toolkit1_project.read_outputs(PASSED),
        fake_toolkit1_project.read_outputs("rv1126"),
    )
    assert verify_checksums(fake_toolkit1_project.out / PASSED) == passed_files.keys() - {"SHA256SUMS"}
    model_files = {name for name in latest if name.startswith(("demo.rknn", "manifest.json", "board/"))}
    assert {name: passed_files[name] for name in model_files} == {name: latest[name] for name in model_files}
    assert {"demo.rknn", "manifest.json", "board/Makefile", "report.html", "detections/int8.json"} <= set(
        passed_files
    )


def test_only_another_pass_replaces_it(fake_toolkit1_project, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    before, user_files = (
        fake_toolkit1_project.read_outputs(PASSED),
        ("rv1126/board/main.c", f"{PASSED}/board/main.c"),
    )
    with monkeypatch.context() as patch:
        patch.setattr(inference, "track_progress", raise_interrupt)
        result = fake_toolkit1_project.update_config(**OTHER_FILE, verify={"max_drift": 0}).run("build")
    assert result.exit_code == 130 and "unchanged" not in result.stderr
    assert (
        fake_toolkit1_project.read_outputs("rv1126")["demo.rknn"] != before["demo.rknn"]
        and fake_toolkit1_project.read_outputs(PASSED) == before
    )
    assert (
        fake_toolkit1_project.run("build").exit_code == 1
        and fake_toolkit1_project.read_outputs(PASSED) == before
    )

    for name in user_files:
        (fake_toolkit1_project.out / name).write_text("mine")
    assert (
        fake_toolkit1_project.update_config(verify={"max_drift": 25}, postprocess={"score": 0.3})
        .run("build")
        .exit_code
        == 0
    )
    assert compute_sha256(fake_toolkit1_project.out / PASSED / "demo.rknn") == compute_sha256(
        fake_toolkit1_project.out / "rv1126/demo.rknn"
    )
    assert [(fake_toolkit1_project.out / name).read_text() for name in user_files] == ["mine", "mine"]
    assert (
        "board/main.c" not in verify_checksums(fake_toolkit1_project.out / PASSED)
        and not (fake_toolkit1_project.out / "set-aside").exists()
    )


@pytest.mark.parametrize(
    ("name", "subdirectory"), [("other", PASSED), ("demo", "set-aside/demo-rv1126-replaced")]
)
def test_a_second_config_loses_nothing_of_the_first(fake_toolkit1_project, name, subdirectory):
    before = fake_toolkit1_project.read_outputs(PASSED)
    second = shutil.copy(
        fake_toolkit1_project.update_config(name=name, **OTHER_FILE).config,
        fake_toolkit1_project.directory / "second.yaml",
    )
    assert converter.build(second, fake_toolkit1_project.out)["rv1126"].passed
    assert fake_toolkit1_project.read_outputs(subdirectory) == before
    assert (
        fake_toolkit1_project.read_json(f"passed/{name}-rv1126/manifest.json")["classes"]
        == OTHER_FILE["keep_classes"]
    )


@pytest.mark.parametrize(
    "name",
    [
        "model.onnx",
        "rv1126/manifest.json",
        "rv1126/demo.rknn",
        "rv1126/board/yolo2rknn_model.h",
        "rv1126/report.md",
        f"{PASSED}/board/yolo2rknn.c",
    ],
)
def test_an_edited_output_is_never_current_and_never_replaced(fake_toolkit1_project, name):
    append_newline(fake_toolkit1_project.out / name)
    shutil.rmtree(fake_toolkit1_project.out / ".yolo2rknn")
    before = fake_toolkit1_project.read_outputs()
    for command in ("build", "verify"):
        result = fake_toolkit1_project.run(command)
        assert (
            assert_cli_error(result, 2, str(fake_toolkit1_project.out / name))
            and "up to date" not in result.stderr
        )
    assert fake_toolkit1_project.read_outputs() == before


@pytest.mark.parametrize("name", ["rv1126/board/yolo2rknn.c", f"{PASSED}/demo.rknn", "passed"])
def test_a_missing_output_is_written_again(fake_toolkit1_project, name):
    before = fake_toolkit1_project.read_outputs()
    (fake_toolkit1_project.out / name).rename(fake_toolkit1_project.directory / "gone")
    assert (
        fake_toolkit1_project.run("build").exit_code == 0 and fake_toolkit1_project.read_outputs() == before
    )


@pytest.mark.parametrize(
    "name",
    [
        "model.onnx",
        "conversion.json",
        "rv1126",
        "rv1126/demo.rknn",
        "rv1126/recipe/model.onnx",
        "rv1126/board/Makefile",
        "rv1126/report.html",
        f"{PASSED}/manifest.json",
    ],
)
def test_the_users_file_in_conflict_is_named_before_the_slow_work(fake_toolkit1_project, name):
    shutil.rmtree(fake_toolkit1_project.out)
    (fake_toolkit1_project.out / name).parent.mkdir(parents=True)
    (fake_toolkit1_project.out / name).write_text("mine")
    result = fake_toolkit1_project.run("build")
    assert (
        assert_cli_error(result, 2, str(fake_toolkit1_project.out / name))
        and "quantizing" not in result.stderr
    )
    assert (fake_toolkit1_project.out / name).read_text() == "mine"


def test_the_self_tests_images_are_no_input(fake_toolkit1_project):
    out = fake_toolkit1_project.out.rename(fake_toolkit1_project.directory / "val/out")
    assert list(out.rglob("*.ppm"))
    with open_build_context(fake_toolkit1_project.config, out) as context:
        assert len(context.images.all_verification) == 24


def test_an_estimate_never_builds_over_a_file_and_is_no_pass(fake_toolkit1_project):
    before = fake_toolkit1_project.read_outputs()
    result = fake_toolkit1_project.update_config(quantize={"method": "mmse"}).run(
        "verify", "--engine", "emulator"
    )
    assert (
        assert_cli_error(result, 2, "stale", "never replaces")
        and fake_toolkit1_project.read_outputs() == before
    )
    fake_toolkit1_project.update_config(quantize={"method": "normal"}, postprocess={"score": 0.3})
    assert fake_toolkit1_project.run("build", "--engine", "emulator").exit_code == 0
    assert fake_toolkit1_project.read_json("rv1126/manifest.json")["verdict"] is None
    assert fake_toolkit1_project.read_json(f"{PASSED}/manifest.json")["postprocess"]["score"] == 0.25


@pytest.mark.parametrize("command", ["build", "verify"])
def test_new_thresholds_keep_the_file_and_need_no_simulation(fake_toolkit1_project, command, monkeypatch):
    before = fake_toolkit1_project.read_outputs("rv1126")
    monkeypatch.setattr(inference, "run_locally", None)
    result = fake_toolkit1_project.update_config(
        postprocess={"score": 0.4, "class_scores": {"bike": 0.65}}
    ).run(command)
    assert result.exit_code == 0, result.output
    for subdirectory in ("rv1126", PASSED):
        after, manifest = (
            fake_toolkit1_project.read_outputs(subdirectory),
            fake_toolkit1_project.read_json(f"{subdirectory}/manifest.json"),
        )
        assert after["demo.rknn"] == before["demo.rknn"]
        assert manifest["key"] == json.loads(before["manifest.json"])["key"]
        assert (manifest["postprocess"]["score"], manifest["postprocess"]["class_scores"]) == (
            0.4,
            {"bike": 0.65},
        )
        assert (
            b"0.65" in after["board/yolo2rknn_model.h"]
            and fake_toolkit1_project.read_json(f"{subdirectory}/report.json")["score"] == 0.4
        )


def test_new_nms_settings_keep_the_file(fake_toolkit1_project):
    before = fake_toolkit1_project.read_outputs("rv1126")["demo.rknn"]
    result = fake_toolkit1_project.update_config(postprocess={"iou": 0.6, "max_boxes": 50}).run("build")
    assert result.exit_code == 0 and "quantizing" not in result.stderr
    assert fake_toolkit1_project.read_outputs(PASSED)["demo.rknn"] == before
    assert fake_toolkit1_project.read_json(f"{PASSED}/manifest.json")["postprocess"]["max_boxes"] == 50
