"""Small detectors and heads, made without a model."""

import numpy as np

from converter.runtime.heads import get_head_format
from converter.runtime.spec import Detector, Preprocessing


def make_detector(
    size_wh=(64, 32), heads=None, classes=2, resize="letterbox", family="yolov3", merged=None, **thresholds
):
    """`heads` are each a stride, then any anchors and scale_xy. `classes` is a count or the names.

    `merged` gives each reported class the positions of its members.
    """
    names = [f"class {i}" for i in range(classes)] if isinstance(classes, int) else classes
    members = list(merged.values()) if merged else [[position] for position in range(len(names))]
    heads = heads or [(16, [(16, 8)]) if get_head_format(family).uses_anchors else (16,)]
    return Detector(
        head_format=family,
        input=Preprocessing(size_wh=size_wh, resize=resize),
        heads=[
            get_head_format(family).make_head(index, stride, sum(map(len, members)), *rest)
            for index, (stride, *rest) in enumerate(heads)
        ],
        classes=list(merged or names),
        source_classes=names,
        members=members,
        **thresholds,
    )


def split_heads(detector, outputs):
    return [
        get_head_format(detector.head_format).split_outputs(head_outputs, head)
        for head, head_outputs in detector.group_by_head(outputs)
    ]


def make_random_outputs(detector, rng, objectness=-2.0):
    """Logits about 0, but for objectness (or else the classes), whose mean sets how many boxes there are."""
    outputs = [rng.normal(0, 2, (1, *shape)) for shape in detector.get_output_shapes().values()]
    for logits in split_heads(detector, outputs):
        if logits.objectness is None:
            logits.classes[:] += objectness - 1
        else:
            logits.box[:, 2:] /= 3
            logits.objectness[:] += objectness
    return [output.astype(np.float32) for output in outputs]


def make_empty_outputs(detector):
    """Every box logit is 0, and no object or class is there."""
    outputs = [np.full((1, *shape), -30, np.float32) for shape in detector.get_output_shapes().values()]
    for logits in split_heads(detector, outputs):
        logits.box[:] = 0
    return outputs


def _make_outputs(*strides_and_anchors, scale_xy=(1, 1, 1, 1)):
    return [(*head, scale) for head, scale in zip(strides_and_anchors, scale_xy, strict=False)]


VARIED = {
    "three heads, wide": make_detector(
        (160, 96),
        _make_outputs(
            (32, [(116, 90), (56, 98), (73, 26)]),
            (16, [(30, 61), (62, 45), (59, 19)]),
            (8, [(10, 13), (16, 30), (33, 23)]),
        ),
        classes=3,
    ),
    "uneven anchors, tall, scale_xy": make_detector(
        (64, 128),
        _make_outputs(
            (32, [(40.5, 70.25)]), (16, [(12, 18), (37, 49), (5, 9), (20, 11)]), scale_xy=(1.05, 2)
        ),
        classes=80,
        resize="letterbox_top_left",
        score=0.5,
        iou=0.3,
        max_boxes=300,
    ),
    "objectness only, heads of one size": make_detector(
        (96, 64),
        _make_outputs((32, [(30, 30), (50, 20), (20, 50), (60, 60)]), (16, [(14, 14)])),
        classes=1,
        resize="stretch",
        objectness_only=True,
        iou=0.6,
        max_boxes=7,
    ),
    "one head, no suppression": make_detector(
        (48, 48), _make_outputs((4, [(9, 9), (9, 9)])), iou=1, max_boxes=1000
    ),
}
