"""What is skipped, what is stale, and what is refused."""

import json
import os
import shutil

import numpy as np
import pytest

import converter
from converter.common.error_codes import ErrorCode
from converter.pipeline import inference
from converter.storage.workspace import open_workspace
from tests.projects import ROOT, assert_cli_error, compute_sha256

pytestmark = pytest.mark.slow


@pytest.fixture
def tasks(monkeypatch):
    """Every task that the engines receive."""
    recorded_tasks, real = [], inference.run_locally

    def record_tasks(setup, tasks, *rest):
        recorded_tasks.extend(tasks)
        return real(setup, tasks, *rest)

    monkeypatch.setattr(inference, "run_locally", record_tasks)
    return recorded_tasks


def test_the_outputs_of_the_contract(built_project):
    expected = "demo.rknn manifest.json report.json report.html report.md junit.xml detections/float.json"
    expected += (
        " detections/int8.json recipe/model.onnx recipe/recipe.json recipe/probes.npz board/yolo2rknn.c"
    )
    assert {
        "model.onnx",
        *(f"rv1126b/{name}" for name in expected.split()),
    } <= built_project.read_outputs().keys()
    manifest, report = (
        built_project.read_json("rv1126b/manifest.json"),
        built_project.read_json("rv1126b/report.json"),
    )
    assert manifest["format"] == report["format"] == 1
    assert (
        manifest["artifacts"][0]["sha256"]
        == compute_sha256(built_project.out / "rv1126b/demo.rknn")
        == report["artifact_sha256"]
    )
    assert manifest["source"]["files"] == [
        {"file": "street.onnx", "sha256": compute_sha256(built_project.directory / "street.onnx")}
    ]
    assert (manifest["verdict"]["passed"], manifest["verdict"]["photos"]["count"]) == (True, 24)
    assert [(head["rows"], head["columns"]) for head in manifest["outputs"]] == [(4, 6), (8, 12), (16, 24)]
    assert manifest["quantization"]["head_ranges_confirmed"]
    assert (manifest["head"], manifest["verdicts"]) == ("yolov3", {"simulator": manifest["verdict"]})
    assert sorted(manifest["output_order"]) == [output["name"] for output in manifest["outputs"]]
    assert manifest["npu"]["milliseconds"]["estimate"] > 0
    assert (report["engine"], report["map"], report["npu"]["float_layers"], report["npu"]["cpu_layers"]) == (
        "simulator",
        None,
        0,
        0,
    )
    assert sum(layer["share"] for layer in report["layer_errors"]) == pytest.approx(100, abs=0.5)
    assert manifest["key"].encode() in (built_project.out / "rv1126b/demo.rknn").read_bytes()
    assert not any(
        str(built_project.directory.parent.parent).encode() in content
        for content in built_project.read_outputs().values()
    )


def test_nothing_changed_means_nothing_done(built_project, tasks):
    before = built_project.read_outputs()
    (built_project.directory / "street.onnx").touch()
    next((built_project.directory / "calibration").iterdir()).rename(
        built_project.directory / "calibration/renamed.jpg"
    )
    result = built_project.run("build")
    assert result.exit_code == 0 and "PASSED" in result.stdout
    assert built_project.read_outputs() == before and not tasks


def test_a_new_limit_is_evaluated_without_running_anything(built_project, tasks):
    result = built_project.update_config(verify={"max_drift": 0}).run("verify")
    assert result.exit_code == 1 and "FAILED" in result.stdout and not tasks
    assert built_project.read_json("rv1126b/manifest.json")["verdict"]["passed"] is False


def test_an_edited_report_is_not_believed(built_project):
    assert built_project.update_config(verify={"max_drift": 0}).run("verify").exit_code == 1
    path = built_project.out / "rv1126b/report.json"
    path.write_text(json.dumps(built_project.read_json("rv1126b/report.json") | {"passed": True}))
    assert assert_cli_error(built_project.run("verify"), 2, str(path))
    path.unlink()
    assert built_project.run("verify").exit_code == 1
    assert built_project.read_json("rv1126b/report.json")["passed"] is False


def test_float_results_are_reused_by_every_engine_and_target(built_project, tasks):
    manifest = built_project.read_json("rv1126b/manifest.json")
    result = built_project.update_config(verify={"max_drift": 0, "accept_estimate": True}).run(
        "verify", "--engine", "emulator", "--target", "rv1126b", "--target", "rv1126"
    )
    assert result.exit_code == 1 and result.stdout.count("ESTIMATE") == 2
    assert len(tasks) == 48 and not any(task.run_float for task in tasks)
    assert built_project.read_json("rv1126b/manifest.json")["verdicts"]["simulator"] == manifest["verdict"]
    assert built_project.read_json("rv1126/estimate/report.json")["engine"] == "emulator"
    assert [path.name for path in (built_project.out / "rv1126").iterdir()] == ["estimate"]


def test_an_interrupted_run_resumes(project, tasks, monkeypatch):
    def raise_interrupt(results, *_):
        for _ in range(20):
            yield next(results)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(inference, "track_progress", raise_interrupt)
        assert project.run("verify", "--engine", "emulator").exit_code == 130
    tasks.clear()
    assert project.run("verify", "--engine", "emulator").exit_code == 0
    assert len(tasks) == 4
    resumed = project.read_json("rv1126b/estimate/report.json")
    shutil.rmtree(project.out)
    assert project.run("verify", "--engine", "emulator").exit_code == 0
    assert project.read_json("rv1126b/estimate/report.json") == resumed


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (
            lambda p: (p.out / "rv1126b/demo.rknn").write_bytes(b"RKNN, but another one"),
            ErrorCode.BUILD_CORRUPT,
        ),
        (lambda p: (p.out / "rv1126b/demo.rknn").unlink(), ErrorCode.BUILD_MISSING),
        (lambda p: (p.out / "rv1126b/recipe/recipe.json").write_text("{}"), ErrorCode.BUILD_CORRUPT),
        (lambda p: (p.out / "rv1126b/manifest.json").write_text("{"), ErrorCode.BUILD_CORRUPT),
        (lambda p: shutil.rmtree(p.out / "rv1126b"), ErrorCode.BUILD_MISSING),
        (lambda p: p.update_config(input={"color": "bgr"}), ErrorCode.BUILD_STALE),
        (lambda p: p.update_config(keep_classes=["bike"]), ErrorCode.BUILD_STALE),
        (lambda p: next((p.directory / "calibration").iterdir()).unlink(), ErrorCode.BUILD_STALE),
    ],
)
def test_verify_refuses_and_never_replaces_the_rknn(built_project, damage, words):
    damage(built_project)
    before = {
        name: content for name, content in built_project.read_outputs().items() if name.startswith("rv1126b")
    }
    assert assert_cli_error(built_project.run("verify"), 2, words, "quantize")
    assert {
        name: content for name, content in built_project.read_outputs().items() if name.startswith("rv1126b")
    } == before


def corrupt_fingerprint(built):
    probes = built.out / "rv1126b/recipe/probes.npz"
    stored = dict(np.load(probes))
    stored["outputs"][1, 7] += 0.1
    manifest = (built.out / "rv1126b/manifest.json").read_text()
    with open_workspace(built.out) as workspace, workspace.create_staging_directory() as staged:
        shutil.copytree(probes.parent, staged / "recipe")
        np.savez(staged / "recipe/probes.npz", **stored)
        (staged / "manifest.json").write_text(
            manifest.replace(compute_sha256(probes), compute_sha256(staged / "recipe/probes.npz"))
        )
        workspace.get_directory("rv1126b").publish_files(staged)


def test_a_simulator_that_differs_from_the_export_is_rejected(built_project):
    corrupt_fingerprint(built_project)
    before = built_project.read_outputs()
    assert assert_cli_error(built_project.run("verify"), 2, ErrorCode.SIMULATOR_MISMATCH, "yolo2rknn build")
    assert built_project.read_outputs() == before


def test_build_replaces_a_file_that_its_simulator_cannot_speak_for(built_project):
    corrupt_fingerprint(built_project)
    artifact = built_project.out / "rv1126b/demo.rknn"
    before = compute_sha256(artifact)
    assert built_project.run("build").exit_code == 0
    assert (
        built_project.read_json("rv1126b/report.json")["artifact_sha256"]
        == compute_sha256(artifact)
        != before
    )
    assert built_project.read_json("rv1126b/manifest.json")["verdict"]["passed"]


def test_a_rebuild_drops_the_old_verdict_and_keeps_the_users_files(built_project):
    (built_project.out / "rv1126b/notes.txt").write_text("mine")
    assert built_project.update_config(name="other").run("quantize").exit_code == 0
    assert built_project.read_json("rv1126b/manifest.json")["verdict"] is None
    assert {path.name for path in (built_project.out / "rv1126b").glob("[!.]*")} == {
        "other.rknn",
        "manifest.json",
        "recipe",
        "board",
        "selftest.npz",
        "notes.txt",
    }


def test_without_verify_images_some_calibration_images_are_held_out(project):
    project.update_config(verify=None, calibration={"images": str(ROOT / "calibration/synthetic")})
    report = converter.verify(project.config, project.out, engine="emulator")["rv1126b"]
    assert report.passed and report.photos == 21
    assert any("21 of the 64 calibration images were held out" in note for note in report.notes)


def test_calibration_images_are_left_out_of_the_figures(project):
    for index, image in enumerate(sorted((project.directory / "calibration").iterdir())[:3]):
        shutil.copy(image, project.directory / f"val/copy {index}.JPG")
    report = converter.verify(project.config, project.out, engine="emulator")["rv1126b"]
    assert (report.photos, report.calibration_overlap) == (24, 3)
    assert assert_cli_error(
        project.update_config(verify={"images": "calibration"}).run("build"), 1, "too little evidence"
    )


def test_a_mistake_that_both_models_share_fails_the_gate(project):
    result = project.update_config(input={"color": "bgr"}).run("verify", "--engine", "emulator")
    assert result.exit_code == 1 and "color" in result.stdout
    failed = converter.verify(project.config, project.out, engine="emulator")["rv1126b"]
    project.update_config(verify={"overrule": ["color"]})
    overruled = converter.verify(project.config, project.out, engine="emulator")["rv1126b"]
    before, after = (
        {check.name for check in report.checks if check.passed is False} for report in (failed, overruled)
    )
    assert after < before
    assert [finding.overruled for finding in overruled.findings if finding.name == "color"] == [True]


def clear_directory(directory):
    shutil.rmtree(directory)
    directory.mkdir()


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda p: p.update_config(model="gone.h5"), "does not exist"),
        (lambda p: truncate_file(p.directory / "street.onnx"), "street.onnx"),
        (lambda p: p.update_config(sha256="a" * 64), ErrorCode.DIGEST_MISMATCH),
        (lambda p: p.update_config(classes=["person"]), "it has 3 classes"),
        (lambda p: p.update_config(masks=[[3, 4, 5], [0, 1, 2]]), "3 heads"),
        (lambda p: p.update_config(anchors=[[10, 20]]), "only 1 anchors"),
        (lambda p: p.update_config(anchors=None), "gives the anchors"),
        (lambda p: p.update_config(input={"width": 200}), "Use 192 or 224"),
        (lambda p: p.update_config(keep_classes=["bkie"]), "Did you mean 'bike'"),
        (lambda p: p.update_config(calibration=None), ErrorCode.NO_IMAGES),
        (lambda p: clear_directory(p.directory / "calibration"), ErrorCode.NO_IMAGES),
        (lambda p: truncate_file(max((p.directory / "val").iterdir())), ErrorCode.IMAGE_UNREADABLE),
        (lambda p: p.update_config(verify={"labels": "gone.json"}), "gone.json"),
        (lambda p: p.update_config(targets=["rv1106"], quantize={"method": "float16"}), "no float16"),
        (
            lambda p: p.update_config(targets=["rv1126"], quantize={"weights": "per_channel"}),
            "no per-channel",
        ),
        (lambda p: p.update_config(quantize={"precompile": True}), "original RV1126"),
        (lambda p: p.update_config(model="out put/model.onnx"), ErrorCode.OUTPUT_CONFLICT),
    ],
)
def test_bad_input_stops_before_quantizing(project, damage, words):
    before = project.read_outputs()
    damage(project)
    result = project.run("build")
    assert assert_cli_error(result, 2, words)
    assert "quantizing" not in result.stderr and project.read_outputs() == before


def test_outputs_below_the_images_are_not_taken_for_images(project):
    out = project.directory / "val/out"
    converter.detect(project.config, min((project.directory / "val").iterdir()), out)
    assert converter.verify(project.config, out, engine="emulator")["rv1126b"].photos == 24


def test_image_names_that_are_not_utf8(project):
    """As a zip file from Chinese Windows leaves them."""
    for image in list((project.directory / "val").iterdir()):
        image.rename(image.with_name(os.fsdecode("街".encode("gbk")) + image.name))
    result = project.run("verify", "--engine", "emulator")
    assert result.exit_code == 0, result.output
    assert len({row["image_id"] for row in project.read_json("rv1126b/estimate/detections/int8.json")}) == 24
    assert project.run("detect", project.directory / "val", "--json").exit_code == 0
