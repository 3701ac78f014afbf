"""The loss from rounding, clipping and rescaling, as smooth functions of the channels' scales and the ranges.

Each term is a squared error times its sensitivity. Rounding with a step s has the variance s^2 / 12.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from converter.graph.node import Node
from converter.quantization.scheme import QuantizationScheme
from converter.quantization.tuner.channel_groups import ChannelGroups
from converter.quantization.tuner.statistics import (
    LEVEL_STEP,
    LOG_LEVELS,
    ConvSamples,
    SiteStatistics,
    Statistics,
)
from converter.quantization.tuner.torch_graph import compile_activation

_LEVELS = LOG_LEVELS.exp()
_NORM = 8
"""A maximum is modeled by this norm, which is smooth and a matrix product."""
_FEEDBACK_RESIDUAL = 0.5
"""The approximate fraction of a dense convolution's rounding error that error feedback leaves."""
_PEAK_RATIO_QUANTILES = torch.tensor([0.25, 0.65, 0.87, 0.96, 0.99])
_PEAK_RATIO_WEIGHTS = torch.tensor([0.5, 0.3, 0.14, 0.04, 0.02])
_UNSEEN_OBJECT_WEIGHT = 0.3
_CLIPPING_WEIGHT = 0.7
"""Clipping causes large errors in few boxes, which squared error overstates relative to rounding."""

_GATE_STEP = 0.5
_GATE_LOG_SCALES = torch.arange(-4.25, 4.3, _GATE_STEP)
_GATE_ROWS = 1024


def compute_clipping_table(
    site: SiteStatistics, peaks: Tensor, ceilings: Tensor, scene_count: float | None
) -> Tensor:
    """Return the loss from clipping each channel at each level, as sides x channels x levels.

    `peaks` is images x sides x channels. `ceilings` has one value per side, above which nothing is lost.
    With a `scene_count`, two terms are added for unseen images.
    """

    def compute_squared_excess(peaks: Tensor) -> Tensor:
        """For peaks that are sides x anything."""
        capped = peaks.minimum(ceilings[:, None] * math.exp(LEVEL_STEP))
        return (capped[..., None] - _LEVELS).clamp_(min=0).square_()

    table = site.histogram @ compute_squared_excess(_LEVELS.expand(2, -1))
    if scene_count and len(peaks) > 1:
        # A later image may exceed a channel's highest peak. The ratios of highest to second-highest peak
        # among this layer's channels tell by how much.
        first, second = peaks.clamp(min=0).topk(2, dim=0).values
        peak_ratios = (first / second.clamp(min=1e-9)).clamp(1, 4).quantile(_PEAK_RATIO_QUANTILES, dim=1)
        for share, peak_ratio in zip(_PEAK_RATIO_WEIGHTS, peak_ratios, strict=True):
            table += site.object_weight * share * compute_squared_excess(peak_ratio[:, None] * first)
        # With very few scenes, an unseen kind of object may drive any channel to the layer's maximum.
        table += (
            site.object_weight
            * _UNSEEN_OBJECT_WEIGHT
            / scene_count**2
            * compute_squared_excess(first.amax(1, keepdim=True))
        )
    return table * (_CLIPPING_WEIGHT * site.sensitivity / site.total_weight)[:, None]


@dataclass(frozen=True, eq=False)
class Rounding:
    """Channels that are quantized with one range."""

    variables: np.ndarray
    range_index: int
    sensitivity: Tensor
    clipping: Tensor
    sensitivity_before: Tensor
    """Of the input of the LeakyReLU that made them, where that is rounded too, over a matching range."""
    slope: float = 1.0


class ActivationCost:
    """Rounding and clipping, summed over every channel that is rounded."""

    def __init__(self, roundings: Sequence[Rounding], steps: int) -> None:
        self.steps = steps
        counts = torch.tensor([len(part.variables) for part in roundings])
        self.variables = torch.from_numpy(np.concatenate([part.variables for part in roundings]))
        self.ranges = torch.tensor([part.range_index for part in roundings]).repeat_interleave(counts)
        self.slope = torch.tensor([part.slope for part in roundings]).repeat_interleave(counts)
        self.sensitivity = torch.cat([part.sensitivity for part in roundings])
        self.sensitivity_before = torch.cat([part.sensitivity_before for part in roundings])
        self.log_clipping = torch.cat([part.clipping for part in roundings], 1).add_(1e-35).log_()

    def __call__(self, log_scales: Tensor, log_limits: Tensor) -> Tensor:
        """One loss for each channel."""
        reach = log_limits.index_select(1, self.ranges) - log_scales.index_select(0, self.variables)
        up, down = reach.exp()
        rounding = self.sensitivity * (up + down).square()
        rounding = rounding + self.sensitivity_before * (up + down / self.slope).square()
        clipping = _interpolate_rows(self.log_clipping, (reach - LOG_LEVELS[0]) / LEVEL_STEP).exp()
        return rounding / (12 * self.steps**2) + clipping.sum(0)


class GateCost:
    """The error from scaling a channel through SiLU or the like: the variance of f(s x) / s - f(x).

    It is small at low magnitudes, where f is nearly linear, and at high magnitudes, where f is nearly
    ReLU. Its mean is left out, since the next layer's bias takes that up.
    """

    def __init__(
        self, channels: ChannelGroups, statistics: Statistics, sensitivity: dict[str, Tensor]
    ) -> None:
        gated = channels.gated
        self.variables = torch.from_numpy(
            np.concatenate([np.zeros(0, np.int64), *(channels.variables[name] for name in gated)])
        )
        tables = [
            _compute_gate_errors(nodes, statistics.samples[name]) * sensitivity[name][:, None]
            for name, nodes in gated.items()
        ]
        # Over the squared logarithm of the scale, the error is smooth and never zero.
        table = torch.cat([torch.zeros(0, len(_GATE_LOG_SCALES)), *tables]) / _GATE_LOG_SCALES.square()
        self.log_table = table.add_(1e-35).log_()

    def __call__(self, log_scales: Tensor) -> Tensor:
        """One loss for each channel."""
        gate_log_scales = log_scales.index_select(0, self.variables)
        return (
            _interpolate_rows(self.log_table, (gate_log_scales - _GATE_LOG_SCALES[0]) / _GATE_STEP).exp()
            * gate_log_scales.square()
        )


def _compute_gate_errors(nodes: list[Node], sample: ConvSamples) -> Tensor:
    """Return the error variance, as channels x `_GATE_LOG_SCALES`."""
    x, weights = torch.cat(sample.outputs).flatten(0, 1), torch.cat(sample.weights).flatten()
    # Rows are drawn by their weight, at even steps, so that each then counts alike.
    marks = (torch.arange(_GATE_ROWS) + 0.5) / _GATE_ROWS * weights.double().sum()
    x = x[torch.searchsorted(weights.double().cumsum(0), marks).clamp(max=len(x) - 1)]
    activation = compile_activation(nodes)
    exact = activation(x)
    errors = [activation(x * scale).div_(scale).sub_(exact) for scale in _GATE_LOG_SCALES.exp()]
    return torch.stack([error.sub_(error.mean(0)).square_().mean(0) for error in errors], 1)


def _interpolate_rows(table: Tensor, positions: Tensor) -> Tensor:
    """Interpolate each row of `table` linearly at the fractional indices `positions` of its last axis."""
    positions = positions.clamp(0, table.shape[-1] - 1.01)
    below, above = table.gather(-1, positions.long()[..., None] + torch.arange(2)).unbind(-1)
    return torch.lerp(below, above, positions.frac())


class WeightCost:
    """Rounding of the weights, summed over every output channel of these convolutions."""

    def __init__(
        self,
        convs: Sequence[Node],
        statistics: Statistics,
        channels: ChannelGroups,
        scheme: QuantizationScheme,
    ) -> None:
        self.per_channel, self.steps = scheme.per_channel, scheme.steps
        self.powers, peaks, sensitivities, read_groups, write_groups, layers = [], [], [], [], [], []
        self.group_count = 0
        for index, conv in enumerate(convs):
            weight = torch.tensor(conv.inputs[1]).flatten(2)
            groups, (outputs, inputs, taps) = conv.attrs["group"], weight.shape
            sides = torch.stack([weight.amax(2), -weight.amin(2)], 1)
            peak = sides.amax((1, 2)).clamp(min=1e-12)
            self.powers.append(
                ((sides / peak[:, None, None]).clamp(min=1e-2) ** _NORM).view(groups, -1, inputs)
            )
            peaks.append(peak)
            left = _FEEDBACK_RESIDUAL if inputs > 1 else 1
            sensitivities.append(statistics.samples[conv.name].sensitivity * taps * left)
            numbers = torch.arange(groups) + self.group_count
            read_groups.append(numbers.repeat_interleave(inputs))
            write_groups.append(numbers.repeat_interleave(outputs // groups))
            layers.append(torch.full((outputs,), index))
            self.group_count += groups
        self.log_peaks, self.sensitivity = torch.cat(peaks).log(), torch.cat(sensitivities)
        self.layers = torch.cat(layers)
        self.read_groups, self.write_groups = torch.cat(read_groups), torch.cat(write_groups)
        self.variances = torch.cat([statistics.compute_input_variance(conv) for conv in convs])
        self.reads = torch.from_numpy(np.concatenate([channels.variables[c.inputs[0].name] for c in convs]))
        self.writes = torch.from_numpy(np.concatenate([channels.variables[conv.name] for conv in convs]))

    def __call__(self, log_scales: Tensor) -> Tensor:
        """One loss for each output channel."""
        # index_select, because the gradient of plain indexing is summed in no fixed order.
        read, written = log_scales.index_select(0, self.reads), log_scales.index_select(0, self.writes)
        columns = (-_NORM * read).exp().split([len(power) * power.shape[2] for power in self.powers])
        sums = [
            torch.bmm(p, c.view(len(p), -1, 1)).view(-1, 2) for p, c in zip(self.powers, columns, strict=True)
        ]
        log_sides = torch.cat(sums).log() / _NORM + (self.log_peaks + written)[:, None]
        if not self.per_channel:
            powers = (2 * _NORM * log_sides.double()).exp()
            totals = powers.new_zeros(len(self.powers), 2).index_add(0, self.layers, powers)
            log_sides = (totals.log() / (2 * _NORM)).float().index_select(0, self.layers)
        step = (log_sides - written[:, None]).exp().sum(1) / self.steps
        energy = torch.zeros(self.group_count).index_add(
            0, self.read_groups, self.variances * (2 * read).exp()
        )
        return self.sensitivity * step.square() * energy.index_select(0, self.write_groups) / 12
