"""The test `objectness_only` on generated class scores."""

import numpy as np
import pytest

from converter.diagnosis.objectness import evaluate_class_scores


@pytest.mark.parametrize(
    ("mean", "deviation", "confident_count", "expected"),
    [
        (0.5, 0.002, 0, "wrong"),
        (0.8, 0.002, 30, "wrong"),
        (0.98, 0.0, 0, "right"),
        (0.5, 0.15, 30, "wrong"),
        (0.9, 0.08, 30, "right"),
        (0.5, 0.15, 5, "undecided"),
    ],
)
def test_verdict(mean, deviation, confident_count, expected):
    indices = np.arange(60)
    scores = np.random.default_rng(0).normal(mean, deviation, 60).clip(0, 1)
    assert evaluate_class_scores(scores, indices % 3, indices < confident_count).verdict == expected
