"""Each chip's latency model.

The frame time is a weighted sum of five kinds of work. The weights are a non-negative least-squares fit, in
relative error, to the times that Rockchip publishes for 16 models. benchmarks/frame_time.py repeats the fit.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple


class Workload(NamedTuple):
    """The work of a layer in 8 bits. A float16 layer counts twice."""

    multiplications: float = 0
    cycles: float = 0
    """Channel blocks times kernel positions times output pixels, so a partial block counts as a full one."""
    bytes_moved: float = 0
    activations: float = 0
    """The number of values that pass through an activation other than ReLU."""
    softmax: float = 0
    """The number of values that pass through a softmax: a proxy for an attention block's extra cost."""


@dataclass(frozen=True)
class LatencyFit:
    """One chip's fitted weights."""

    nanoseconds: Workload
    """The time of one unit of each kind of work."""
    max_error: float
    """The largest relative error in leave-one-out cross-validation."""
    proxy_chip: str | None = None
    """The chip that was fitted instead, if no times are published for this one."""


LATENCY_FITS = {
    "rk3566": LatencyFit(Workload(0.0002114, 1.959, 0.1734, 0.44, 59.2), 0.185),
    "rk3562": LatencyFit(Workload(0.0001536, 2.007, 0.0738, 0.416, 20.41), 0.206),
    "rk3588": LatencyFit(Workload(0.0, 0.9555, 0.06022, 0.1922, 10.87), 0.24),
    "rk3576": LatencyFit(Workload(0.0002985, 0.6622, 0.07037, 0.0674, 6.771), 0.154),
    "rv1109": LatencyFit(Workload(0.003372, 0.0, 0.2074, 1.061, 148.9), 0.12),
    "rv1126": LatencyFit(Workload(0.002258, 0.0, 0.1381, 0.7472, 104.1), 0.124),
}
# Rockchip publishes one figure for the RK3566 and the RK3568.
LATENCY_FITS["rk3568"] = LATENCY_FITS["rk3566"]
# The compiler reports the same cycles for the RV1126B as for the RK3576.
LATENCY_FITS["rv1126b"] = replace(LATENCY_FITS["rk3576"], proxy_chip="rk3576")
