"""Cross-layer equalization: optimizing all channel scales and tensor ranges jointly.

Scaling a channel up improves its resolution, but increases its clipping, the rounding error of the weights
that read it, and the error of a SiLU. The noise model expresses all four as one smooth loss, which is
minimized over the logarithms of the scales and ranges without running any image.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from converter.graph.graph import Graph
from converter.quantization.minmax import Peaks
from converter.quantization.scheme import (
    QuantizationScheme,
    find_gated_activations,
    is_selection,
    list_quantized_tensors,
)
from converter.quantization.tuner.channel_groups import ChannelGroups
from converter.quantization.tuner.lower_bounds import compute_lower_bounds
from converter.quantization.tuner.noise_model import (
    ActivationCost,
    GateCost,
    Rounding,
    WeightCost,
    compute_clipping_table,
)
from converter.quantization.tuner.range_sharing import (
    ConcatBranch,
    assign_range_indices,
    find_noise_site,
    list_noise_sites,
)
from converter.quantization.tuner.statistics import Statistics
from converter.schemas.recipe import Ranges

_ITERATION_COUNT = 60
_MAX_LOG_SCALE = 4.0
_SCALE_REGULARIZATION = 0.02
"""The weight of an L2 penalty that keeps scales near 1, as for channels that no image activated."""
_GATE_CUTOFF = 7.0
"""Below minus this, SiLU, Mish and hard-swish are all within 0.007 of zero, so their input may be clipped."""


@dataclass(frozen=True)
class EqualizationResult:
    scales: dict[str, Tensor]
    """The scale of each channel of each feature map."""
    ranges: Ranges
    """After scaling."""
    tensor_losses: dict[str, float]
    """The noise model's loss at each tensor that is rounded."""
    weight_losses: dict[str, float]


class Equalizer:
    """`scene_count` is the number of distinct scenes; None disables the margin for unseen images."""

    def __init__(
        self,
        graph: Graph,
        scheme: QuantizationScheme,
        channels: ChannelGroups,
        statistics: Statistics,
        peaks: Peaks,
        scene_count: float | None,
        rescale: bool,
    ) -> None:
        self._graph, self._scheme, self._channels, self._statistics = graph, scheme, channels, statistics
        self._max_log_scale = _MAX_LOG_SCALE * rescale
        self._floors, gated = compute_lower_bounds(graph), find_gated_activations(graph)
        # How far above and below zero a tensor's values can matter, and how far they were seen to reach.
        self._ceilings = {
            name: torch.tensor(
                [channels.ceilings.get(name, math.inf), _GATE_CUTOFF if name in gated else math.inf]
            )
            for name in graph.nodes
        }
        self._peaks = {name: torch.from_numpy(table).amax(0) for name, table in peaks.items()}
        for name, floor in self._floors.items():
            self._ceilings[name][1] = self._peaks[name][1] = -floor
        self._clipping = {
            name: compute_clipping_table(
                site, torch.from_numpy(peaks[name]), self._ceilings[name], scene_count
            )
            for name, site in statistics.sites.items()
        }
        for name in self._floors.keys() & self._clipping.keys():
            self._clipping[name][1] = 0
        outputs = {name: find_noise_site(graph, nodes[-1].name) for name, nodes in channels.gated.items()}
        self._gates = GateCost(
            channels, statistics, {name: statistics.sites[at].sensitivity for name, at in outputs.items()}
        )
        self._gate_sites = list(outputs.values())
        self._leaky = [
            node
            for node in graph.layers
            if node.op == "LeakyRelu"
            and node.attrs["alpha"] > 0
            and graph.get_sole_consumer(node.inputs[0], node.op)
            if node.inputs[0].op == "Conv"
        ]

    def solve_ranges(
        self, branches: list[ConcatBranch], float_layers: Collection[str] = ()
    ) -> EqualizationResult:
        """Solve with a separate range for each branch, then again if sharing is better for some."""
        result = self._solve_for_branches(branches, float_layers)
        separate_branches = [branch for branch in branches if self._should_keep_separate(branch, result)]
        return (
            result
            if separate_branches == branches
            else self._solve_for_branches(separate_branches, float_layers)
        )

    def _should_keep_separate(self, branch: ConcatBranch, result: EqualizationResult) -> bool:
        """Return whether a separate range plus requantization has less loss than the Concat's range."""
        source = self._graph[branch.source]
        while source.name not in self._statistics.sites and source.op == "Resize":
            source = source.inputs[0]
        if source.name not in self._statistics.sites:
            return False
        weights = result.scales[branch.source] ** -2
        everywhere = float(self._statistics.sites[source.name].rounding_sensitivity @ weights)
        in_concat = float(
            self._statistics.sites[branch.concat].rounding_sensitivity[branch.start : branch.stop] @ weights
        )
        separate_variance, shared = (
            float(np.ptp(result.ranges[name])) ** 2 for name in (branch.source, branch.concat)
        )
        return everywhere * separate_variance + in_concat * shared < everywhere * shared

    def _solve_for_branches(
        self, separate_branches: list[ConcatBranch], float_layers: Collection[str]
    ) -> EqualizationResult:
        graph, channels = self._graph, self._channels
        range_indices = assign_range_indices(graph, separate_branches)
        roundings = self._list_roundings(range_indices, separate_branches, float_layers)
        reach = torch.zeros(2, max(range_indices.values()) + 1)  # Of each range, above and below zero
        for name, part in roundings:
            observed_peak = self._peaks[name].amax(1).minimum(self._ceilings[name])
            reach[:, part.range_index] = reach[:, part.range_index].maximum(observed_peak)
        activations = ActivationCost([part for _, part in roundings], self._scheme.steps)
        convs = [conv for conv in graph.convs if conv.name not in float_layers and not is_selection(conv)]
        weights = WeightCost(convs, self._statistics, channels, self._scheme)

        def compute_loss(log_scales: Tensor, log_limits: Tensor) -> Tensor:
            return (
                activations(log_scales, log_limits).sum()
                + weights(log_scales).sum()
                + self._gates(log_scales).sum()
            )

        log_scales, log_limits = _minimize_loss(
            compute_loss, reach, *self._compute_bounds(range_indices, reach)
        )
        scales = {name: log_scales[variables].exp() for name, variables in channels.variables.items()}
        at_tensors = [name for name, _ in roundings] + self._gate_sites
        tensor_losses = torch.cat([activations(log_scales, log_limits), self._gates(log_scales)])
        counts = [len(part.variables) for _, part in roundings] + [
            graph[n].channels for n in self._gate_sites
        ]
        return EqualizationResult(
            scales,
            self._compute_ranges(range_indices, log_limits.exp() * (reach > 0), scales),
            _sum_by_name(tensor_losses, at_tensors, counts),
            _sum_by_name(
                weights(log_scales), [conv.name for conv in convs], [conv.channels for conv in convs]
            ),
        )

    def _list_roundings(
        self,
        range_indices: dict[str, int],
        separate_branches: list[ConcatBranch],
        float_layers: Collection[str],
    ) -> list[tuple[str, Rounding]]:
        graph, statistics = self._graph, self._statistics
        rounded = set(list_quantized_tensors(graph, self._scheme, float_layers))
        twice = {
            find_noise_site(graph, node.name): node for node in self._leaky if node.inputs[0].name in rounded
        }
        parts = [(name, slice(None)) for name in list_noise_sites(graph, self._scheme, float_layers)]
        parts += [
            (b.concat, slice(b.start, b.stop))
            for b in separate_branches
            if range_indices[b.source] != range_indices[b.concat]
        ]
        roundings = []
        for name, part in parts:
            sensitivity, leaky = statistics.sites[name].rounding_sensitivity[part], twice.get(name)
            rounding = Rounding(
                self._channels.variables[name][part],
                range_indices[name],
                sensitivity,
                self._clipping[name][:, part],
                statistics.samples[leaky.inputs[0].name].sensitivity
                if leaky
                else torch.zeros_like(sensitivity),
                leaky.attrs["alpha"] if leaky else 1.0,
            )
            roundings.append((name, rounding))
        return roundings

    def _compute_bounds(self, range_indices: dict[str, int], reach: Tensor) -> tuple[Tensor, Tensor]:
        """Return the lower and upper bounds of the log scales, concatenated with those of the log limits."""
        highest = torch.full((self._channels.count,), self._max_log_scale)
        highest[0] = 0
        lowest = -highest
        lowest_limit, highest_limit = reach.clamp(min=1e-6).log() - 7, torch.full_like(reach, math.inf)
        for name, floor in self._floors.items():
            lowest_limit[1, range_indices[name]] = max(
                float(lowest_limit[1, range_indices[name]]), math.log(-floor)
            )
        for name, ceiling in self._channels.ceilings.items():
            # Scaling a channel down would lift the ceiling that it was trained with.
            lowest[self._channels.variables[name][(self._peaks[name][0] > 0.8 * ceiling).numpy()]] = 0
            if reach[0, range_indices[name]] <= ceiling:
                highest_limit[0, range_indices[name]] = math.log(ceiling)
        return torch.cat([lowest, lowest_limit.flatten()]), torch.cat([highest, highest_limit.flatten()])

    def _compute_ranges(
        self, range_indices: dict[str, int], limits: Tensor, scales: dict[str, Tensor]
    ) -> Ranges:
        """Return all ranges. One that the noise model does not cover is the minimum and maximum."""
        fallback = torch.zeros_like(limits)
        for name, number in range_indices.items():
            scaled = (self._peaks[name] * scales[name]).amax(1).minimum(self._ceilings[name])
            fallback[:, number] = fallback[:, number].maximum(scaled)
        above, below = torch.where(limits.any(0), limits, fallback).tolist()
        ranges = {name: (-below[number], above[number]) for name, number in range_indices.items()}
        # Also where the simulator does not round before the activation, since the NPU might.
        for node in self._leaky:
            low, high = ranges[node.name]
            ranges[node.inputs[0].name] = (low / node.attrs["alpha"], high)
        return ranges


def _sum_by_name(losses: Tensor, names: list[str], counts: list[int]) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for name, part in zip(names, losses.split(counts), strict=True):
        totals[name] += float(part.sum())
    return dict(totals)


def _minimize_loss(
    loss: Callable[[Tensor, Tensor], Tensor],
    reach: Tensor,
    lowest: Tensor,
    highest: Tensor,
) -> tuple[Tensor, Tensor]:
    """Minimize `loss` with Adam, inlined since importing `torch.optim` takes longer than all iterations."""
    count = len(lowest) - reach.numel()
    point = torch.cat([torch.zeros(count), reach.clamp(min=1e-6).log().flatten()])
    mean, square = torch.zeros_like(point), torch.zeros_like(point)
    for iteration in range(1, _ITERATION_COUNT + 1):
        log_scales, log_limits = point.requires_grad_().split([count, reach.numel()])
        total = loss(log_scales, log_limits.view_as(reach))
        (gradient,) = torch.autograd.grad(
            (total + 1e-30).log() + _SCALE_REGULARIZATION * log_scales.square().mean(), point
        )
        mean, square = mean.lerp(gradient, 0.3), square.lerp(gradient.square(), 0.1)
        step = mean / (1 - 0.7**iteration) / ((square / (1 - 0.9**iteration)).sqrt() + 1e-12)
        point = (point.detach() - 0.2 * (1 - iteration / _ITERATION_COUNT) * step).clamp(lowest, highest)
    return point[:count], point[count:].view_as(reach)
