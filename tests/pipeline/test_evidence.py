"""What counts as evidence, and the baseline, from the config to the verdict."""

import shutil

import numpy as np
import pytest
from PIL import Image

import converter
from converter.pipeline.context import open_build_context
from converter.pipeline.convert import ensure_converted
from converter.pipeline.inference import ResultCache
from converter.pipeline.preflight import check_evidence
from tests.projects import ROOT, assert_cli_error

pytestmark = pytest.mark.slow

LABELS = str(ROOT / "demo/assets/scenes.json")


def run_verify(project):
    return converter.verify(project.config, project.out, engine="emulator")["rv1126b"]


def list_failed_checks(report):
    return [check.name for check in report.checks if check.failed]


def test_noisy_frames_of_one_still_scene_are_too_little_evidence(project):
    scene = np.asarray(Image.open(min((project.directory / "val").iterdir())))
    (project.directory / "still").mkdir()
    random = np.random.default_rng(0)
    for number in range(60):
        frame = np.clip(scene + random.normal(0, 4, scene.shape), 0, 255).astype(np.uint8)
        Image.fromarray(frame).save(project.directory / f"still/{number}.jpg")
    report = run_verify(project.update_config(calibration={"images": "still"}, verify=None))
    assert report.boxes.float >= 50
    assert (report.objects, list_failed_checks(report)) == (0, ["evidence"])


def test_copies_of_one_image_are_too_little_evidence(project):
    first, *others = sorted((project.directory / "val").iterdir())
    for image in others:
        shutil.copy(first, image)
    report = run_verify(project)
    assert (report.objects, list_failed_checks(report)) == (report.boxes.float / report.photos, ["evidence"])


def test_a_float_model_that_regressed_fails_against_its_baseline(project):
    assert run_verify(project.update_config(verify={"labels": LABELS})).passed
    shutil.copytree(project.out / "rv1126b/estimate", project.directory / "release")
    assert run_verify(project.update_config(verify={"baseline": "release"})).baseline.worse is False
    report = run_verify(project.update_config(postprocess={"max_boxes": 3}))
    assert (list_failed_checks(report), report.baseline.paired) == (["baseline"], True)
    assert converter.compare(project.directory / "release", project.out / "rv1126b").worse


@pytest.mark.parametrize("image_count", [3, 24], ids=["evidence", "required class"])
def test_too_little_evidence_stops_the_build_before_quantizing(fake_toolkit1_project, image_count):
    shutil.rmtree(fake_toolkit1_project.out / "rv1126")
    for path in sorted((fake_toolkit1_project.directory / "val").iterdir())[image_count:]:
        path.unlink()
    fake_toolkit1_project.update_config(
        verify={"required_classes": ["bike"]}, postprocess={"class_scores": {"bike": 0.99999}}
    )
    result = fake_toolkit1_project.run("build")
    assert assert_cli_error(result, 1, "Nothing was quantized", "bike: 0 distinct objects")
    assert ("too little evidence" in result.stderr) == (image_count == 3)
    assert not (fake_toolkit1_project.out / "rv1126").exists()


def test_verification_reuses_the_float_results_of_the_evidence_check(project):
    with open_build_context(project.config, project.out) as context:
        check_evidence(context, model := ensure_converted(context))
        cached_digests = ResultCache(
            context.runner, model, context.config.verify.score_floor
        ).reference.list_items()
    assert 8 <= len(cached_digests) < 24
