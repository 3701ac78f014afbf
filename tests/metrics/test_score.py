from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from converter.metrics import score
from converter.metrics.matching import AREAS, Matches
from converter.metrics.score import bootstrap_map_loss, compute_map, compute_voc_ap, summarize_rankings
from converter.runtime.detections import Detections
from tests.verification.scenes import (
    NO_DETECTIONS,
    create_boxes,
    generate_scenes,
    perturb_boxes,
    rescore_detections,
)


def run_pycocotools(truth, detections, classes):
    def to_xywh(box):
        left, top, right, bottom = box.tolist()
        return [left, top, right - left, bottom - top]

    rows = [
        {"image_id": i, "category_id": int(c), "bbox": to_xywh(box), "iscrowd": int(crowd), "area": area}
        for i, b in enumerate(truth)
        for box, c, crowd, area in zip(b.xyxy, b.class_ids, b.crowd, b.areas, strict=True)
    ]
    results = [
        {"image_id": i, "category_id": int(c), "bbox": to_xywh(box), "score": float(s)}
        for i, d in enumerate(detections)
        for box, c, s in zip(d.xyxy, d.class_ids, d.scores, strict=True)
    ]
    labels = COCO()
    labels.dataset = {
        "images": [{"id": i} for i in range(len(truth))],
        "categories": [{"id": c} for c in range(classes)],
        "annotations": [{"id": n, **row} for n, row in enumerate(rows, start=1)],
    }
    labels.createIndex()
    run = COCOeval(labels, labels.loadRes(results), "bbox")
    run.evaluate()
    run.accumulate()
    run.summarize()
    return run


def generate_edge_cases(seed):
    """With crowds, areas that are not the box's, doubled boxes, tied scores, and empty photos."""
    truth, detections = generate_scenes(30, classes=4, seed=seed, box_noise=0.08, objects=8)
    random = np.random.default_rng(seed)
    truth = [replace(b, crowd=random.random(len(b)) < 0.15, areas=b.areas * 0.7) for b in truth]
    twins = rescore_detections(perturb_boxes(detections, 0.1), lambda s: s * random.random(len(s)))
    detections = [
        Detections.from_rows(np.vstack([a.to_rows(), b.to_rows()]))
        for a, b in zip(detections, twins, strict=True)
    ]
    truth[3], detections[5] = create_boxes([]), NO_DETECTIONS
    return truth, rescore_detections(detections, lambda s: s.round(1))


@pytest.mark.parametrize("seed", range(4))
def test_every_figure_equals_pycocotools(seed):
    truth, detections = generate_edge_cases(seed)
    expected = run_pycocotools(truth, detections, classes=5)
    matches = Matches(truth, detections, list(AREAS))
    overall, *by_size = (summarize_rankings(matches.compute_rankings(size)) for size in AREAS)
    assert [overall.map50_95, overall.map50] == pytest.approx(100 * expected.stats[:2], abs=1e-9)
    assert [size.map50_95 for size in by_size] == pytest.approx(100 * expected.stats[3:6], abs=1e-9)
    assert overall == compute_map(truth, detections)
    assert list(overall.ap50) == [0, 1, 2, 3]
    for class_id, ranking in matches.compute_rankings().items():
        precision = expected.eval["precision"][:, :, class_id, 0, -1]
        np.testing.assert_allclose(score.compute_precision_curves(ranking), precision, atol=1e-12)
        assert overall.ap50_95[class_id] == pytest.approx(100 * precision.mean())


def test_no_labels_give_no_figure_and_no_detections_give_zero():
    truth, detections = generate_scenes(3)
    assert compute_map([], []) is None
    assert compute_map([create_boxes([]), None, None], detections) is None
    assert compute_map(truth, [NO_DETECTIONS] * 3).map50 == 0


def test_an_image_without_labels_is_left_out_and_an_empty_one_counts():
    label, box = create_boxes([[0, 0, 10, 10, 0]]), [0, 0, 10, 10]
    detections = [Detections.from_rows([[*box, 0.5, 0]]), Detections.from_rows([[*box, 0.9, 0]])]
    assert compute_map([label, None], detections).map50 == pytest.approx(100)
    assert compute_map([label, create_boxes([])], detections).map50 == pytest.approx(50)


A, B, FAR = [0, 0, 20, 20], [50, 0, 70, 20], [200, 200, 220, 220]


@pytest.mark.parametrize(
    ("labels", "flags", "boxes", "voc", "coco"),
    [
        pytest.param(
            [A, B], {}, [A, FAR, B], 50 + 100 / 3, (51 + 50 * 2 / 3) / 1.01, id="a false box between"
        ),
        pytest.param([A, B], {}, [A, A, B], 50 + 100 / 3, (51 + 50 * 2 / 3) / 1.01, id="a doubled box"),
        pytest.param([A, B], {"difficult": [0]}, [A, B], 100, 100, id="a difficult one found"),
        pytest.param([A, B], {"difficult": [0]}, [B], 100, 100, id="a difficult one missed"),
        pytest.param([A, B], {"difficult": [0]}, [[0, 0, 5, 5], B], 50, 50, id="difficult is no crowd"),
        pytest.param([A, B], {"crowd": [0]}, [[0, 0, 5, 5], B], 100, 100, id="inside a crowd"),
        pytest.param([[0, 0, 9, 9]], {}, [[0, 0, 9, 4]], 100, 0, id="VOC adds a pixel"),
        pytest.param([A, [2, 0, 22, 20]], {}, [A, A], 50, 100, id="VOC tries only the closest"),
    ],
)
def test_ap50_of_cases_worked_by_hand(labels, flags, boxes, voc, coco):
    detections = Detections.from_rows([[*box, 0.9 - rank / 10, 0] for rank, box in enumerate(boxes)])
    matches = Matches([create_boxes([[*box, 0] for box in labels], **flags)], [detections])
    assert compute_voc_ap(matches.compute_voc_rankings()[0]) == pytest.approx(voc)
    assert summarize_rankings(matches.compute_rankings()).map50 == pytest.approx(coco)


def test_the_interval_equals_scoring_each_resample_from_scratch(monkeypatch):
    monkeypatch.setattr(score, "RESAMPLES", 12)
    monkeypatch.setattr(score, "_MAX_CELLS", 100)
    truth, first = generate_scenes(12, classes=9, objects=3)
    truth = [replace(b, crowd=np.arange(len(b)) == number % 5) for number, b in enumerate(truth)]
    second = perturb_boxes(first, 0.06)
    random, lost = np.random.default_rng(0), []
    for _ in range(12):
        drawn = random.integers(12, size=12)
        a, b = (compute_map([truth[i] for i in drawn], [d[i] for i in drawn]) for d in (first, second))
        lost.append(a.map50_95 - b.map50_95)
    interval = bootstrap_map_loss(
        Matches(truth, first).compute_rankings(), Matches(truth, second).compute_rankings(), 12
    )
    assert interval == pytest.approx(np.percentile(lost, [2.5, 97.5]))


def test_the_interval_is_paired_and_narrows_with_more_images():
    def compute_width(images, amount):
        truth, detections = generate_scenes(images)
        rankings = (
            Matches(truth, d).compute_rankings() for d in (detections, perturb_boxes(detections, amount))
        )
        return np.ptp(bootstrap_map_loss(*rankings, images))

    assert compute_width(20, 0) == 0
    assert 0 < compute_width(180, 0.02) < compute_width(20, 0.02) / 2
