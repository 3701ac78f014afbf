"""A build against its baseline at the deployed thresholds."""

from dataclasses import replace

import numpy as np
import pytest

from converter.config import Verify
from converter.schemas.manifest import Photos
from converter.verification.comparison import compare_accuracy
from converter.verification.evaluation import evaluate_checks
from converter.verification.index import index_images
from converter.verification.pairing import pair_builds
from converter.verification.stored_build import StoredBuild
from tests.verification.scenes import (
    NO_DETECTIONS,
    create_detector,
    create_inputs,
    create_labels,
    generate_scenes,
    perturb_boxes,
    rescore_detections,
)
from tests.verification.test_deployed_thresholds import BIKE, add_false_positives, remove_class
from tests.verification.test_image_groups import DAY, DAY_TRUTH, NIGHT, NIGHT_TRUTH, THUMBNAILS
from tests.verification.test_objects import SIZE_WH, create_parked_cars, generate_traffic, render_scenes

TRUTH, DETECTIONS = generate_scenes(60)
VEHICLE = 2


@pytest.fixture(params=["labels", "reports only", "no labels"])
def label_source(request):
    """With "reports only", both builds were verified with labels that they no longer hold, as in passed/."""
    return request.param


def create_build(detections, label_source, truth=TRUTH, **fields):
    digests = [f"{index:064}" for index in range(len(detections))]
    evidence = create_inputs(detections, detections, digests=digests, **fields)
    labels = None if label_source == "no labels" else create_labels(evidence, truth)
    index = index_images(evidence, labels if label_source == "labels" else None)
    by_id = {image.image_id: boxes for image, boxes in zip(index.photos, detections, strict=True)}
    return StoredBuild(
        evaluate_checks(evidence, labels, Verify()), Photos.of(digests), index, by_id, index.category_ids
    )


def compare_builds(old, new):
    return compare_accuracy(old, new, pair_builds(old, new))


def compare_detections(old, new, label_source, **fields):
    return compare_builds(*(create_build(detections, label_source, **fields) for detections in (old, new)))


def test_lower_scores_in_the_same_order_are_worse(label_source):
    change = compare_detections(
        DETECTIONS, rescore_detections(DETECTIONS, lambda scores: scores * 0.38), label_source
    )
    assert change.worse
    assert change.worse_in[0] == ("objects" if label_source == "no labels" else "recall")


def test_a_threshold_that_hides_a_class_is_worse(label_source):
    new = create_build(DETECTIONS, label_source, detector=create_detector(class_scores={"bike": 0.99999}))
    change = compare_builds(create_build(DETECTIONS, label_source), new)
    assert change.worse
    assert [rate.class_name for rate in change.rates if rate.class_name] == ["bike"]


def test_a_model_that_no_longer_finds_a_class_fails_the_gate_without_labels():
    baseline = create_build(DETECTIONS, "no labels")
    report = create_build(remove_class(DETECTIONS, VEHICLE), "no labels", baseline=baseline).report
    (check,) = (check for check in report.checks if check.failed)
    assert check.name == "baseline"
    assert "objects of vehicle 100.0% to 0.0%" in check.advice


def test_a_class_that_the_labels_omit_is_compared_by_its_objects():
    truth = [
        type(labels)(*(column[labels.class_ids != VEHICLE] for column in vars(labels).values()))
        for labels in TRUTH
    ]
    change = compare_detections(DETECTIONS, remove_class(DETECTIONS, VEHICLE), "labels", truth=truth)
    assert change.worse_in == ["objects of vehicle"]


def test_displaced_boxes_are_worse_without_labels_although_their_count_is_equal():
    displaced = [replace(image, xyxy=image.xyxy + 150) for image in DETECTIONS]
    assert compare_detections(DETECTIONS, displaced, "no labels").worse


@pytest.mark.parametrize("label_source", ["labels", "reports only"])
def test_false_positives_below_the_true_ones_are_worse(label_source):
    change = compare_detections(DETECTIONS, add_false_positives(DETECTIONS, BIKE, 4, 0.3), label_source)
    assert change.worse_in == ["precision", "precision of bike"]


def test_a_threshold_with_a_better_f1_is_not_worse():
    detections = add_false_positives(DETECTIONS, BIKE, 8, 0.5)
    new = create_build(detections, "labels", detector=create_detector(score=0.55))
    change = compare_builds(create_build(detections, "labels"), new)
    recall = change.rates[0]
    assert (recall.measure, recall.new < 0.8 * recall.old, change.worse) == ("recall", True, False)


@pytest.mark.parametrize("seed", range(3))
def test_two_models_that_each_miss_other_objects_are_not_worse(label_source, seed):
    random = np.random.default_rng(seed)
    old, new = (
        [image[random.random(len(image)) > 0.25] for image in perturb_boxes(DETECTIONS, 0.01, seed + offset)]
        for offset in (10, 20)
    )
    assert not compare_detections(old, new, label_source).worse


def test_an_equal_model_passes_without_labels_unless_too_few_objects_could_be_lost():
    assert compare_detections(DETECTIONS, perturb_boxes(DETECTIONS, 0.01), "no labels").worse is False
    assert compare_detections(DETECTIONS[:3], DETECTIONS[:3], "no labels").worse is None


@pytest.mark.parametrize("label_source", ["labels", "no labels"])
def test_a_loss_by_night_alone_is_worse(label_source):
    fields = {"truth": DAY_TRUTH + NIGHT_TRUTH, "thumbnails": THUMBNAILS}
    change = compare_detections(DAY + NIGHT, DAY + NIGHT[:10] + [NO_DETECTIONS] * 20, label_source, **fields)
    assert {rate.image_group for rate in change.rates if rate.worse} == {"dark"}


def test_one_stationary_object_that_is_lost_in_every_frame_counts_once():
    thumbnails, detections = render_scenes(
        [[(*create_parked_cars(1)[0][:5], BIKE), *generate_traffic(seed)] for seed in range(20)]
    )
    fields = {"thumbnails": thumbnails, "sizes_wh": [SIZE_WH] * 20}
    change = compare_detections(detections, remove_class(detections, BIKE), "no labels", **fields)
    assert not change.worse
