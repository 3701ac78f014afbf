"""The test `objectness_only`: a one-class model whose class channel was never trained.

YOLOv7, yolov3-tf2 and others skip the class loss for one class, and score by objectness alone. A trained
channel is near 1 on every object; an untrained one stays near 0.5, which halves every score.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from converter.diagnosis.cells import CONFIDENT_LOGIT
from converter.diagnosis.sampler import Sampler
from converter.runtime.heads.base import MIN_TRAINED_CLASS_SCORE
from converter.runtime.logits import apply_sigmoid
from converter.runtime.spec import Detector
from converter.schemas.finding import Finding

_MAX_IMAGES = 32
_MIN_CELLS, _MIN_CONFIDENT_CELLS = 12, 20
_MAX_CONSTANT_DEVIATION = 0.02
"""The mean deviation from each anchor's median, in score, below which the channel is constant."""
_MAX_UNTRAINED_SCORE = 0.65
"""A channel that varies is untrained if its median on confident cells is below this."""
_FIX = "postprocess: {objectness_only: true}"


def check_objectness_only(sampler: Sampler, detector: Detector) -> tuple[list[Finding], Detector]:
    """Return the finding `objectness_only`, and the detector with its fix."""
    rows = [np.zeros((0, 4))]
    for batch in sampler.map_batches(partial(sampler.get_predictions, spec=detector.input), _MAX_IMAGES):
        for heads in batch.values():
            for index, head in enumerate(heads):
                columns = np.full(len(head), index), head.anchor, head.confidence_logits, head.class_logits
                rows.append(np.column_stack(columns))
    table = np.vstack(rows)
    anchor_ids = np.unique(table[:, :2], axis=0, return_inverse=True)[1].ravel()
    finding = evaluate_class_scores(apply_sigmoid(table[:, 3]), anchor_ids, table[:, 2] > CONFIDENT_LOGIT)
    return [finding], replace(detector, objectness_only=finding.fails)


def evaluate_class_scores(scores: np.ndarray, anchor_ids: np.ndarray, is_confident: np.ndarray) -> Finding:
    """Return the finding for the class scores of the cells that have any objectness."""
    create_finding = partial(Finding.from_evidence, "objectness_only")
    if (cell_count := len(scores)) < _MIN_CELLS:
        return create_finding("undecided", "too-few-objects", t"Only {cell_count} cells have any objectness.")
    groups = [scores[anchor_ids == anchor_id] for anchor_id in np.unique(anchor_ids)]
    deviations = [np.abs(group - np.median(group)) for group in groups if len(group) > 2]
    if deviations and np.concatenate(deviations).mean() < _MAX_CONSTANT_DEVIATION:
        code, score, min_score = "constant-class-score", float(np.median(scores)), MIN_TRAINED_CLASS_SCORE
        message = t"The class score is constant, at {score:.2f} in {cell_count} cells."
    elif (cell_count := int(is_confident.sum())) < _MIN_CONFIDENT_CELLS:
        return create_finding("undecided", "too-few-objects", t"Only {cell_count} cells are confident.")
    else:
        code, score, min_score = "class-score", float(np.median(scores[is_confident])), _MAX_UNTRAINED_SCORE
        message = t"The median class score is {score:.2f} in {cell_count} cells with a high objectness."
    if score < min_score:
        message += t" The class channel is untrained, and lowers every score."
        return create_finding("wrong", code, message, _FIX)
    return create_finding("right", code, message)
