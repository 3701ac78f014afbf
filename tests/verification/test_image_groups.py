"""Dark, bright and monochrome images, each checked separately."""

import numpy as np
import pytest

from converter.metrics.duplicates import create_thumbnail
from converter.verification.image_groups import group_images
from tests.verification.scenes import NO_DETECTIONS, generate_scenes, perturb_boxes, rescore_detections
from tests.verification.test_gate import get_failed_checks, list_skipped_checks, run_gate
from tests.verification.test_objects import generate_texture


def create_thumbnails(lightings):
    """Return an unrelated image for each of "day", "night" or "infrared"."""
    images = [generate_texture(seed, (64, 64), (32, 32)) for seed in range(len(lightings))]
    filters = {"day": np.s_[:], "night": np.s_[:], "infrared": np.s_[..., :1]}
    return [
        create_thumbnail(image[filters[lighting]] // (4 if lighting == "night" else 1))
        for image, lighting in zip(images, lightings, strict=True)
    ]


DAY_TRUTH, DAY = generate_scenes(30, objects=10)
NIGHT_TRUTH, NIGHT = generate_scenes(30, classes=1, seed=1, objects=1)
THUMBNAILS = create_thumbnails(["day"] * 30 + ["night"] * 30)


def evaluate_night_images(reference, quantized, truth=None, thumbnails=THUMBNAILS):
    return run_gate(DAY + reference, DAY + quantized, truth and DAY_TRUTH + truth, thumbnails=thumbnails)


@pytest.mark.parametrize(
    ("lightings", "expected"),
    [
        ([], {}),
        (["day", "day"], {}),
        (["night", "night"], {}),
        (["infrared", "infrared"], {}),
        (["day", "night"], {"dark": [False, True], "bright": [True, False]}),
        (["day", "infrared"], {"monochrome": [False, True]}),
    ],
)
def test_groups_are_formed_only_where_the_lighting_differs(lightings, expected):
    assert {
        name: mask.tolist() for name, mask in group_images(create_thumbnails(lightings)).items()
    } == expected


def test_equal_results_pass_in_both_groups():
    report = evaluate_night_images(NIGHT, perturb_boxes(NIGHT, 0.003), NIGHT_TRUTH)
    results = {check.name: check.passed for check in report.checks}
    assert (report.passed, results["dark_images"], results["bright_images"]) == (True, True, True)


@pytest.mark.parametrize("is_confident", [True, False])
def test_losing_14_of_20_objects_by_night_fails(is_confident):
    reference = (
        NIGHT[:20] if is_confident else rescore_detections(NIGHT[:20], lambda scores: (scores > 0.3) * 0.3)
    )
    reference, quantized = reference + [NO_DETECTIONS] * 10, reference[:6] + [NO_DETECTIONS] * 24
    assert evaluate_night_images(reference, quantized, thumbnails=()).passed
    report = evaluate_night_images(reference, quantized)
    assert list(get_failed_checks(report)) == ["dark_images"]
    assert "person: 20 objects in float and 6 quantized" in get_failed_checks(report)["dark_images"].advice


def test_losing_2_of_20_objects_by_night_passes():
    assert evaluate_night_images(NIGHT[:20] + [NO_DETECTIONS] * 10, NIGHT[:18] + [NO_DETECTIONS] * 12).passed


def test_displaced_boxes_by_night_fail():
    report = evaluate_night_images(NIGHT, perturb_boxes(NIGHT, 0.07))
    assert list(get_failed_checks(report)) == ["dark_images"]
    assert "drift is at least" in get_failed_checks(report)["dark_images"].advice


def test_losing_objects_in_infrared_mode_fails():
    thumbnails = create_thumbnails(["day"] * 30 + ["infrared"] * 30)
    report = evaluate_night_images(NIGHT, NIGHT[:12] + [NO_DETECTIONS] * 18, thumbnails=thumbnails)
    assert list(get_failed_checks(report)) == ["monochrome_images"]


def test_a_float_model_that_finds_nothing_by_night_fails_with_labels_and_is_skipped_without():
    nothing = [NO_DETECTIONS] * 30
    assert list(get_failed_checks(evaluate_night_images(nothing, nothing, NIGHT_TRUTH))) == ["dark_images"]
    assert list_skipped_checks(evaluate_night_images(nothing, nothing)) == ["dark_images"]
