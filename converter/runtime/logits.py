"""Conversions between logits and probabilities."""

import math

import numpy as np


def apply_sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(logits, -80)))


def to_logit(probability: float) -> float:
    return math.log(probability / (1 - probability))


SATURATED = to_logit(0.99)
"""Beyond this logit a sigmoid is within 1% of its limit."""
