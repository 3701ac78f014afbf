"""Check that a graph's outputs account for every objectness and class channel of a head."""

import numpy as np

from converter.frontends.decode.probe import DecodeProbe
from converter.frontends.other_tasks import LANDMARKS, create_task_error
from converter.runtime.heads.base import Logits
from converter.runtime.logits import apply_sigmoid

_MAX_LANDMARK_CANDIDATES = 8
"""Each candidate costs a least-squares fit over all values of the graph."""


class UnexplainedScoreError(Exception):
    """The graph computes scores by a formula that no head format has."""


def check_scores(probe: DecodeProbe, logits: Logits, objectness_only: bool) -> None:
    """Raise unless every class channel is output in one form: logit, sigmoid, or sigmoid times objectness.

    `logits` are anchors x channels x runs x cells. With `objectness_only` the class channel is exempt.
    """

    def find_scores(scores: np.ndarray) -> np.ndarray:
        return probe.find_in_outputs(scores) | probe.find_in_outputs(100 * scores)  # Or in percent.

    for anchor, classes in enumerate(logits.classes[..., 0]):
        forms = [probe.find_in_outputs(classes), find_scores(apply_sigmoid(classes))]
        if logits.objectness is not None:
            objectness = logits.objectness[anchor, :, :, 0]
            has_objectness = probe.find_in_outputs(objectness) | find_scores(apply_sigmoid(objectness))
            forms = [has_objectness & (form | objectness_only) for form in forms]
            forms.append(find_scores(apply_sigmoid(objectness) * apply_sigmoid(classes)))
        exponentials = np.exp(classes)
        if len(classes) > 1 and probe.find_affine_fits(exponentials[0] / exponentials.sum(axis=0)):
            raise UnexplainedScoreError(
                "it takes a softmax over the classes, as YOLOv2 does, and not a sigmoid"
            )
        explained = max(forms, key=np.sum)
        if explained.all():
            continue
        candidates = logits.classes[anchor][~explained][:_MAX_LANDMARK_CANDIDATES]
        if any(_is_coordinate(probe, channel) for channel in candidates):
            raise create_task_error(
                LANDMARKS, "its decode turns channels beside the box and scores into positions"
            )
        raise UnexplainedScoreError(
            "its scores are not the sigmoids of their logits, as in a Gaussian or IoU-aware head "
            f"({np.sum(~explained)} of {len(classes)} class channels are unexplained)"
        )


def _is_coordinate(probe: DecodeProbe, channel: np.ndarray) -> bool:
    """Whether `channel` (runs x cells) is output with an offset that depends on the grid cell."""
    for values in (channel, apply_sigmoid(channel)):
        first, second = (
            [fit.offset for fit in probe.find_affine_fits(cell) if fit.is_output] for cell in values.T
        )
        if first and second and not np.isclose(max(first), max(second), atol=1e-3):
            return True
    return False
