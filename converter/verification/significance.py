"""Significance tests on counts of objects. Each check has a false alarm rate of `FALSE_ALARM_RATE`."""

from statistics import NormalDist

import numpy as np
from scipy.special import betainc

FALSE_ALARM_RATE = 0.01
"""One-sided. A check that makes several tests divides it by their number (Bonferroni)."""


def compute_binomial_tail(count: float, trial_count: float, rate: float) -> float:
    """Return P(X >= count) for X ~ Binomial(trial_count, rate). `count` may be fractional."""
    if count <= 0 or rate >= 1:
        return 1.0
    return float(betainc(count, trial_count - count + 1, rate))


def compute_shortfall_p_value(rate: float, expected_rate: float, image_count: int) -> float:
    """Return the probability of observing `rate` or less if the true rate is `expected_rate`.

    Objects in one image tend to be found or missed together, so each image counts as one trial.
    """
    return compute_binomial_tail((1 - rate) * image_count, image_count, 1 - expected_rate)


def compute_paired_p_value(differences: np.ndarray, design_effects: np.ndarray) -> float:
    """Test whether `differences`, images x classes, sum to more than 0.

    This is the sign-flip test over images in its normal approximation. `design_effects` has each class's
    detections per distinct object, so that an object counts once however many images show it.
    """
    variance = float(np.square(differences @ design_effects**-0.5).sum())
    return NormalDist().cdf(-float((differences / design_effects).sum()) / variance**0.5) if variance else 1.0


def compute_unpaired_p_value(
    first_rate: float, first_count: float, second_rate: float, second_count: float
) -> float:
    """Test whether `first_rate` exceeds `second_rate`: the two-proportion z-test."""
    if not first_count or not second_count:
        return 1.0
    pooled = (first_rate * first_count + second_rate * second_count) / (first_count + second_count)
    variance = pooled * (1 - pooled) * (1 / first_count + 1 / second_count)
    return NormalDist().cdf((second_rate - first_rate) / variance**0.5) if variance > 0 else 1.0


def compute_significance_level(min_p_values: list[float]) -> float:
    """Return the level for each of several tests, given the lowest p-value that each could reach.

    A test that cannot reach `FALSE_ALARM_RATE` cannot raise a false alarm, so it is not counted (Tarone).
    """
    return FALSE_ALARM_RATE / max(sum(value < FALSE_ALARM_RATE for value in min_p_values), 1)
