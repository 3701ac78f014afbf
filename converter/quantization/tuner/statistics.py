"""One pass over the images that gathers all the statistics which the later steps need."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from converter.common.progress import track_progress
from converter.graph.graph import Graph
from converter.graph.node import Node
from converter.quantization.tuner.sensitivity import (
    GradientHook,
    Tracer,
    compute_batch_size,
    flatten_positions,
    split_batches,
)
from converter.quantization.tuner.threads import map_on_threads
from converter.runtime.spec import Detector

LEVEL_STEP = math.log(2) / 8
LOG_LEVELS = torch.arange(-128, 128) * LEVEL_STEP
"""The logarithms of the magnitudes that the histograms of peaks count."""

_BLOCKS = 400
"""A feature map is cut into about this many blocks, and only each block's peak is counted."""
_BACKGROUND = 1.0
"""Every position also gets this much of the mean weight, since other images have objects elsewhere."""


class SiteStatistics:
    """A tensor where rounding and clipping add error. Pairs are the positive side, then the negative.

    A position's *weight* is its sensitivity summed over the channels.
    """

    def __init__(self, channels: int) -> None:
        self.sensitivity = torch.zeros(channels)
        self.rounding_sensitivity = torch.zeros(channels)
        """That of the values that are not zero, since zero is exact."""
        self.histogram = torch.zeros(2, channels, len(LOG_LEVELS))
        """The weight of the positions that hold peaks of each magnitude."""
        self.total_weight = 0.0
        self._weight_sums = np.zeros(2)

    @property
    def object_weight(self) -> float:
        """The weight of a position on a typical object."""
        return float(self._weight_sums[1] / self._weight_sums[0])

    def record_batch(self, value: Tensor, gradient: Tensor) -> None:
        squares = flatten_positions(gradient).square()
        sensitivity = squares.sum((0, 1))
        self.sensitivity += sensitivity
        side = math.ceil(math.sqrt(value[0, 0].numel() / _BLOCKS))
        weight = functional.avg_pool2d(
            squares.sum(2).view(-1, 1, *value.shape[2:]), side, ceil_mode=True
        ).flatten()
        weight += _BACKGROUND * weight.mean() + 1e-30
        self.total_weight += float(weight.sum()) * side * side
        self._weight_sums += float(weight.sum()), float(weight.double().square().sum())
        signed = bool(flatten_positions(value).amin() < 0)
        self.rounding_sensitivity += (
            sensitivity if signed else squares.mul_(flatten_positions(value).sign()).sum((0, 1))
        )
        for index, values in enumerate((value, -value) if signed else (value,)):
            peaks = flatten_positions(
                functional.max_pool2d(values, side, ceil_mode=True) if side > 1 else values
            )
            level = (peaks.clamp(min=1e-9).log_() - LOG_LEVELS[0]).div_(LEVEL_STEP).add_(0.5)
            level = level.clamp_(0, len(LOG_LEVELS) - 1).long().flatten(0, 1).T
            self.histogram[index].scatter_add_(1, level, weight.expand_as(level))

    def merge_from(self, other: SiteStatistics) -> None:
        self.sensitivity += other.sensitivity
        self.rounding_sensitivity += other.rounding_sensitivity
        self.histogram += other.histogram
        self.total_weight += other.total_weight
        self._weight_sums += other._weight_sums


@dataclass
class ConvSamples:
    """A convolution's float output at positions drawn by their weight (priority sampling).

    Each list has an entry for each batch. `weights` undo the bias of the draw.
    """

    count: int
    """Positions in each image."""
    sensitivity: Tensor
    random: torch.Generator
    positions: list[Tensor] = field(default_factory=list)
    weights: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)

    def record_batch(self, value: Tensor, gradient: Tensor) -> None:
        squares = flatten_positions(gradient).square()
        self.sensitivity += squares.sum((0, 1))
        weight = squares.sum(2)
        weight += _BACKGROUND * weight.mean() + 1e-30
        if self.count < weight.shape[1]:
            priority = weight / torch.rand(weight.shape, generator=self.random).clamp(min=1e-9)
            best, positions = priority.topk(self.count + 1)
            positions = positions[:, :-1]
            weight = torch.maximum(weight.gather(1, positions), best[:, -1:])
        else:
            positions = torch.arange(weight.shape[1]).expand_as(weight)
        self.positions.append(positions)
        self.weights.append(weight)
        self.outputs.append(flatten_positions(value)[torch.arange(len(value))[:, None], positions])

    def merge_from(self, other: ConvSamples, with_positions: bool) -> None:
        self.sensitivity += other.sensitivity
        if with_positions:
            self.positions += other.positions
            self.weights += other.weights
            self.outputs += other.outputs


@dataclass
class Statistics:
    sites: dict[str, SiteStatistics]
    samples: dict[str, ConvSamples]
    """By the convolution's name, as is `moments`."""
    moments: dict[str, Tensor]
    """The weighted count, sum and sum of squares of each input channel at the sampled positions."""

    def compute_input_variance(self, conv: Node) -> Tensor:
        count, total, squares = self.moments[conv.name]
        return (squares / count - (total / count) ** 2).clamp(min=0).float()


def gather_statistics(
    graph: Graph,
    images: list[np.ndarray],
    detector: Detector,
    site_names: list[str],
    fitting_image_count: int,
) -> Statistics:
    """Collect all statistics. Samples are kept only for the first `fitting_image_count` images."""
    tracer, all_batches = Tracer(graph, detector), split_batches(graph, images)

    def measure_batch(index: int) -> Statistics:
        random = torch.Generator().manual_seed(index)
        sites = {name: SiteStatistics(graph[name].channels) for name in site_names}
        samples = {
            conv.name: ConvSamples(
                -(-_count_required_samples(conv) // fitting_image_count), torch.zeros(conv.channels), random
            )
            for conv in graph.convs
        }
        hooks: dict[str, list[GradientHook]] = defaultdict(list)
        for group in (sites, samples):
            for name, collector in group.items():
                hooks[name].append(collector.record_batch)
        tensors = tracer.trace_gradients(all_batches[index], hooks, index)
        moments = {
            conv.name: _compute_moments(tensors[conv.inputs[0].name], conv, samples[conv.name])
            for conv in graph.convs
        }
        return Statistics(sites, samples, moments)

    parts = map_on_threads(measure_batch, range(len(all_batches)))
    total, fitted_batches = next(parts), math.ceil(fitting_image_count / compute_batch_size(graph))
    for index, part in enumerate(
        track_progress(parts, "Measuring sensitivity, in batches", len(all_batches) - 1), 1
    ):
        for name, site in total.sites.items():
            site.merge_from(part.sites[name])
        for name, sample in total.samples.items():
            sample.merge_from(part.samples[name], with_positions=index < fitted_batches)
            total.moments[name] += part.moments[name]
    return total


def _count_required_samples(conv: Node) -> int:
    """Return four samples per unknown, within limits, or more for a small layer, where they are cheap."""
    weight = conv.inputs[1]
    return (
        16384
        if weight.size < 2**16 and conv.attrs["group"] == 1
        else int(np.clip(4 * weight[0].size, 4096, 8192))
    )


def _compute_moments(source: Tensor, conv: Node, sample: ConvSamples) -> Tensor:
    (positions,), weights = sample.positions, sample.weights[0].flatten().double()
    row = positions // conv.shape[3] * source.shape[2] // conv.shape[2]
    column = positions % conv.shape[3] * source.shape[3] // conv.shape[3]
    values = source[torch.arange(len(source))[:, None], :, row, column].flatten(0, 1).double()
    return torch.stack([weights.sum().expand(values.shape[1]), weights @ values, weights @ values.square()])
