"""A tensor's number format and range. Only this module knows how many steps a format has."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from converter.targets.profiles import IntegerFormat

_CODES = {"int8": (-128, 127), "uint8": (0, 255)}


@dataclass(frozen=True, eq=False)
class QuantParams:
    """Asymmetric affine quantization: value = (code - zero_point) * scale.

    `low` and `high` are numbers, or arrays with one range for each channel. The range is widened to hold 0.
    """

    number_format: IntegerFormat
    low: np.ndarray | float
    high: np.ndarray | float

    @classmethod
    def from_weight(cls, number_format: IntegerFormat, weight: np.ndarray, per_channel: bool) -> QuantParams:
        """Derive the parameters from the extremes of `weight` as the toolkits do, broadcastable to it."""
        axes = tuple(range(int(per_channel), weight.ndim))
        return cls(number_format, weight.min(axes, keepdims=True), weight.max(axes, keepdims=True))

    @staticmethod
    def count_steps(number_format: IntegerFormat) -> int:
        """Return the highest code minus the lowest code."""
        lowest, highest = _CODES[number_format]
        return highest - lowest

    @property
    def steps(self) -> int:
        return self.count_steps(self.number_format)

    @property
    def scale(self) -> np.ndarray:
        return self._exact_scale.astype(np.float32)

    @property
    def steps_below_zero(self) -> np.ndarray:
        return np.rint(-np.minimum(self.low, 0.0, dtype=np.float64) / self._exact_scale).astype(np.float32)

    @property
    def zero_point(self) -> np.ndarray:
        """The code that represents 0."""
        return (self.steps_below_zero + _CODES[self.number_format][0]).astype(self.number_format)

    def to_symmetric(self) -> QuantParams:
        """Return the smallest symmetric parameters that cover this range."""
        reach, half = np.maximum(np.abs(self.low), np.abs(self.high)), self.steps // 2
        return QuantParams(self.number_format, -reach * (half + 1) / half, reach)

    def fake_quantize(self, values: np.ndarray) -> np.ndarray:
        """Round and clip `values` to the nearest representable values."""
        scale, below = self.scale, self.steps_below_zero
        return np.clip(np.rint(values / scale), -below, self.steps - below) * scale

    def can_represent(self, values: np.ndarray) -> bool:
        """Return whether all `values` are representable with these parameters."""
        return bool(np.all(np.abs(self.fake_quantize(values) - values) < 0.02 * self.scale))

    @cached_property
    def _exact_scale(self) -> np.ndarray:
        span = np.maximum(self.high, 0.0, dtype=np.float64) - np.minimum(self.low, 0.0, dtype=np.float64)
        return np.where(span > 1e-30, span / self.steps, 1.0)
