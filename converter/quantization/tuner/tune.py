"""The tuner's steps, in order."""

from dataclasses import dataclass

import numpy as np

from converter.graph.graph import INPUT, Graph
from converter.quantization.fake_quant import QuantizedModel
from converter.quantization.importance import compute_output_ranges
from converter.quantization.minmax import Observation, observe_images, stack_peaks
from converter.quantization.scheme import QuantizationScheme, is_data_movement
from converter.quantization.tuner.augmentation import augment_images, count_scenes
from converter.quantization.tuner.budget import count_fitting_images, count_sensitivity_images
from converter.quantization.tuner.channel_groups import group_channels, rescale_graph
from converter.quantization.tuner.equalization import EqualizationResult, Equalizer
from converter.quantization.tuner.layerwise import fit_layers
from converter.quantization.tuner.range_sharing import find_branches, list_noise_sites
from converter.quantization.tuner.reparameterize import reparameterize_graph
from converter.quantization.tuner.statistics import gather_statistics
from converter.quantization.tuner.threads import use_single_thread
from converter.runtime.spec import Detector
from converter.schemas.recipe import Ranges


@dataclass(frozen=True)
class Techniques:
    """All are on. The ablation benchmark turns them off one at a time.

    `augment` is data augmentation, `center` bias absorption, and `mirror` sign flipping of LeakyReLU
    channels. `rescale` is cross-layer equalization, and `rescale_gates` its approximation through SiLU, Mish
    and hard-swish. `branch_ranges` lets an input of a Concat keep its own range. `allow_for_unseen`
    extrapolates each channel's peak. `clip_heads` clips the outputs. `fit_weights` is layer-wise
    reconstruction with GPTQ.
    """

    augment: bool = True
    center: bool = True
    mirror: bool = True
    rescale: bool = True
    rescale_gates: bool = True
    branch_ranges: bool = True
    allow_for_unseen: bool = True
    clip_heads: bool = True
    fit_weights: bool = True


@dataclass(frozen=True)
class TuningResult:
    model: QuantizedModel
    float_equivalent: Graph
    """Gives the float model's outputs. Its channels times `equalized.scales` are those of `model`."""
    equalized: EqualizationResult


class Tuner:
    """Collects the float model's statistics once, and can then quantize it with any float layers."""

    def __init__(
        self,
        graph: Graph,
        observations: list[Observation],
        detector: Detector,
        score_floor: float,
        scheme: QuantizationScheme,
        techniques: Techniques = Techniques(),
    ) -> None:
        self._spec, self._scheme, self._techniques = detector.input, scheme, techniques
        images = [image.pixels for image in observations]
        scene_count = count_scenes(images, detector.input)
        if techniques.augment and (views := augment_images(images, scene_count)):
            observations = observations + observe_images(graph, views, detector, score_floor)
        observations = [
            observations[index] for index in np.random.default_rng(0).permutation(len(observations))
        ]
        graph, peaks = reparameterize_graph(
            graph, stack_peaks(observations), scene_count, techniques.center, techniques.mirror
        )
        images = [image.pixels for image in observations[: count_sensitivity_images(graph)]]
        self._graph, self._fitting_images = graph, images[: count_fitting_images(graph)]
        self._branches = find_branches(graph, scheme) if techniques.branch_ranges else []
        sites = list(dict.fromkeys(list_noise_sites(graph, scheme) + [b.concat for b in self._branches]))
        with use_single_thread():
            self._statistics = gather_statistics(graph, images, detector, sites, len(self._fitting_images))
            channels = group_channels(graph, techniques.rescale_gates)
            allowance = scene_count if techniques.allow_for_unseen else None
            self._equalizer = Equalizer(
                graph, scheme, channels, self._statistics, peaks, allowance, techniques.rescale
            )
        self._fixed_ranges = _compute_pixel_ranges(graph, detector)
        if techniques.clip_heads:
            logits = [image.logits for image in observations]
            self._fixed_ranges |= compute_output_ranges(logits, detector, score_floor, scheme.steps)

    def tune_model(self, float_layers: frozenset[str] = frozenset()) -> TuningResult:
        with use_single_thread():
            equalized = self._equalizer.solve_ranges(self._branches, float_layers)
            ranges = equalized.ranges | self._fixed_ranges
            model = QuantizedModel(
                rescale_graph(self._graph, equalized.scales), ranges, self._scheme, float_layers
            )
            if self._techniques.fit_weights:
                model = fit_layers(
                    model, self._fitting_images, self._spec, self._statistics.samples, equalized.scales
                )
        return TuningResult(model, self._graph, equalized)


def _compute_pixel_ranges(graph: Graph, detector: Detector) -> Ranges:
    """Return ranges that represent all pixel values exactly, for the input and its rearrangements."""
    ends = (np.array([[0], [255]]) - detector.input.mean) / detector.input.std
    pixels = {INPUT}
    for node in graph.layers:
        if is_data_movement(node) and all(producer.name in pixels for producer in node.producers):
            pixels.add(node.name)
    return dict.fromkeys(pixels, (float(ends.min()), float(ends.max())))
