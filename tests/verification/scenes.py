"""Generated labels and detections, for testing what is done with them without running a model."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from converter.dataset.images import ImageFile
from converter.dataset.labels import GroundTruthBoxes, Labels
from converter.runtime.detections import Detections
from converter.verification.inputs import VerificationInputs
from tests.runtime.detectors import make_detector

CLASSES = ["person", "bike", "vehicle"]
SIZE_WH = (400, 300)
NO_DETECTIONS = Detections.from_rows([])


def create_detector(classes=CLASSES, keep=None, **fields):
    kept = [classes.index(name) for name in keep] if keep else list(range(len(classes)))
    return replace(
        make_detector(classes=classes, **fields),
        classes=keep or classes,
        members=[[position] for position in kept],
    )


def create_boxes(rows, crowd=(), difficult=()):
    """Rows of corners and class; `crowd` and `difficult` list row numbers."""
    table = np.array(rows, float).reshape(-1, 5)
    flags = [np.isin(np.arange(len(table)), chosen) for chosen in (crowd, difficult)]
    return GroundTruthBoxes(
        table[:, :4], table[:, 4].astype(np.int32), *flags, np.prod(table[:, 2:4] - table[:, :2], axis=1)
    )


def generate_rows(random, count, classes):
    sides = random.integers(12, 140, (count, 1)) + random.integers(0, 20, (count, 2))
    corner = random.integers(0, np.array(SIZE_WH) - sides)
    return np.column_stack([corner, corner + sides, random.integers(classes, size=count)])


def generate_scenes(image_count=40, classes=3, seed=0, box_noise=0.03, objects=5):
    """Labels, and a detector's output that finds them with scores over 0.4, among faint false boxes."""
    random = np.random.default_rng(seed)
    truth, detections = [], []
    for _ in range(image_count):
        rows, false = generate_rows(random, objects, classes), generate_rows(random, 6, classes)
        scores = np.concatenate([random.uniform(0.4, 0.95, objects), random.uniform(0.01, 0.2, 6)])
        truth.append(create_boxes(rows))
        detections.append(
            Detections.from_rows(np.insert(np.vstack([rows, false]).astype(float), 4, scores, axis=1))
        )
    return truth, perturb_boxes(detections, box_noise, seed)


def perturb_boxes(images, amount, seed=1):
    """Each corner moved by about this fraction of its box."""
    random = np.random.default_rng(seed)
    noise = [
        random.normal(0, amount, d.xyxy.shape) * np.tile(d.xyxy[:, 2:] - d.xyxy[:, :2], 2) for d in images
    ]
    return [replace(d, xyxy=(d.xyxy + n).astype(np.float32)) for d, n in zip(images, noise, strict=True)]


def rescore_detections(images, function):
    return [
        replace(detections, scores=function(detections.scores).astype(np.float32)) for detections in images
    ]


def create_inputs(reference, quantized, **fields):
    defaults = {
        "name": "street",
        "target": "rv1126b",
        "engine": "simulator",
        "method": "tuned",
        "detector": create_detector(),
        "photos": [ImageFile(Path(f"missing/{n:03}.jpg"), f"{n:03}.jpg") for n in range(len(reference))],
        "sizes_wh": [SIZE_WH] * len(reference),
    }
    return VerificationInputs(reference=reference, quantized=quantized, **defaults | fields)


def create_labels(evidence, truth):
    """As from a COCO file whose image ids start at 100 and whose category ids at 1."""
    boxes = {p.name: labels for p, labels in zip(evidence.photos, truth, strict=True) if labels is not None}
    ids = {name: 100 + number for number, name in enumerate(boxes)}
    return Labels("coco", boxes, ids, [index + 1 for index in range(len(evidence.detector.classes))])
