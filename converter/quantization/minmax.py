"""Per-channel minima and maxima on each image, and Rockchip's `normal` ranges derived from them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import helper

from converter.common.concurrency import map_in_threads
from converter.graph.graph import Graph
from converter.graph.onnx_io import to_onnx
from converter.graph.operators import CLAMP_OPERATORS
from converter.graph.runtime import OnnxRunner
from converter.quantization.importance import DEFAULT_SCORE, ObservedLogits, observe_logits
from converter.quantization.scheme import QuantizationScheme, group_shared_ranges, is_data_movement
from converter.runtime.detections import Detections
from converter.runtime.postprocessing import decode_outputs, select_detections
from converter.runtime.spec import Detector, Preprocessing
from converter.schemas.recipe import Ranges

Peaks = dict[str, np.ndarray]
"""For each tensor, images x 2 x channels: the maximum, then minus the minimum."""

_DEFAULT_IOU, _DEFAULT_MAX_BOXES = 0.45, 100


@dataclass(frozen=True, eq=False)
class Observation:
    """The float model's statistics and detections on one image."""

    pixels: np.ndarray
    peaks: dict[str, np.ndarray]
    logits: list[ObservedLogits]
    detections: Detections


def detect_with_default_limits(outputs: Sequence[np.ndarray], detector: Detector, score: float) -> Detections:
    """Return detections in input pixels, by the detector's selection and its task's overlap.

    The overlap and count limits are the defaults, since a recipe must not depend on `postprocess`.
    """
    default_detector = replace(detector, iou=_DEFAULT_IOU, max_boxes=_DEFAULT_MAX_BOXES)
    return select_detections(decode_outputs(outputs, detector, score), default_detector)


def observe_images(
    graph: Graph, images: Iterable[np.ndarray], detector: Detector, score_floor: float
) -> list[Observation]:
    run = _create_peak_runner(graph, detector.input)

    def observe_image(pixels: np.ndarray) -> Observation:
        outputs, peaks = run(pixels)
        logits = observe_logits(outputs, detector, score_floor)
        return Observation(
            pixels, peaks, logits, detect_with_default_limits(outputs, detector, DEFAULT_SCORE)
        )

    return list(map_in_threads(observe_image, images))


def select_extreme_images(graph: Graph, images: list[np.ndarray], spec: Preprocessing) -> list[np.ndarray]:
    """Return the images on which some tensor has its minimum or maximum. They determine all ranges."""
    extremes = [
        np.concatenate([channels.max(axis=1) for channels in peaks.values()])
        for _, peaks in map_in_threads(_create_peak_runner(graph, spec), images)
    ]
    return [images[index] for index in np.unique(np.argmax(extremes, axis=0))]


def _create_peak_runner(
    graph: Graph, spec: Preprocessing
) -> Callable[[np.ndarray], tuple[list[np.ndarray], dict[str, np.ndarray]]]:
    """Return a function from pixels to the outputs and each tensor's peaks, as 2 x channels."""
    model, count = to_onnx(graph), len(graph.outputs)
    for name in graph.nodes:
        for op in ("ReduceMax", "ReduceMin"):
            model.graph.node.append(helper.make_node(op, [name], [f"{name}/{op}"], axes=[2, 3], keepdims=0))
            model.graph.output.append(helper.make_empty_tensor_value_info(f"{name}/{op}"))
    runner = OnnxRunner(model.SerializeToString(), spec)

    def measure_peaks(pixels: np.ndarray) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
        results = runner(pixels)
        extremes = zip(graph.nodes, results[count::2], results[count + 1 :: 2], strict=True)
        return results[:count], {name: np.vstack([high, -low]) for name, high, low in extremes}

    return measure_peaks


def stack_peaks(observations: Sequence[Observation]) -> Peaks:
    return {
        name: np.stack([observation.peaks[name] for observation in observations])
        for name in observations[0].peaks
    }


def compute_minmax_ranges(peaks: Peaks) -> Ranges:
    return {name: (-float(table[:, 1].max()), float(table[:, 0].max())) for name, table in peaks.items()}


def compute_normal_ranges(graph: Graph, peaks: Peaks, scheme: QuantizationScheme) -> Ranges:
    """Return each tensor's minimum and maximum, shared between tensors as the toolkit shares them."""
    ranges = compute_minmax_ranges(peaks)
    if not scheme.npu.requires_shared_ranges:
        for node in reversed(graph.layers):
            if node.op in ("MaxPool", "Resize") and graph.get_sole_consumer(node.inputs[0], node.op):
                ranges[node.inputs[0].name] = ranges[node.name]
        for node in graph.layers:
            if node.op == "MaxPool":
                ranges[node.name] = ranges[node.inputs[0].name]
    else:
        sharing = [node for node in graph.layers if is_data_movement(node) and node.op != "Conv"]
        for group in group_shared_ranges(graph, sharing):
            lows, highs = zip(*(ranges[name] for name in group), strict=True)
            ranges |= dict.fromkeys(group, (min(lows), max(highs)))
    for node in graph.layers:
        if graph.get_sole_consumer(node.producers[0], *CLAMP_OPERATORS):
            ranges[node.producers[0].name] = ranges[node.name]
    return ranges
