"""Convert a model file of any format to the canonical ONNX, and check it against the source."""

import logging
import math
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from converter.config import Config
from converter.frontends.describe import describe_detector
from converter.frontends.parity import compare_outputs, generate_parity_input, run_onnx
from converter.frontends.read import read_model
from converter.graph.canonical import canonicalize_graph, resize_graph_input
from converter.graph.graph import Graph
from converter.graph.node import Node
from converter.graph.onnx_io import write_onnx
from converter.runtime.heads import get_head_format
from converter.runtime.spec import Detector
from converter.schemas.conversion import Conversion, ModelFacts

log = logging.getLogger(__name__)


def inspect_model(
    path: Path, architecture: Path | str | None = None, activations: Mapping[str, str] | None = None
) -> ModelFacts:
    """Return the facts that a model file states, without a config."""
    with tempfile.TemporaryDirectory(prefix="yolo2rknn-") as scratch:
        return read_model(path, architecture, activations or {}, Path(scratch))[1]


def export_onnx(config: Config, model_path: Path, destination: Path, scratch: Path) -> Conversion:
    """Write the canonical ONNX. After a CheckError the file at `destination` is wrong: do not keep it."""
    scratch.mkdir(parents=True, exist_ok=True)
    source, facts, order = read_model(
        model_path, config.architecture, config.activations, scratch.absolute(), config.input.size_wh
    )
    detector = describe_detector(config, facts)
    size, reference, channels = detector.input.size_wh, source.reference, _select_output_channels(detector)
    heads = resize_graph_input([source.heads[index] for index in order], size)
    log.info("Read the model (%s), with heads at strides %s", facts.format, facts.strides)
    if facts.decode_read:
        log.info("The model's decode matches head: %s", facts.head)
    elif config.anchors and facts.anchors and not _contains_anchors(config.anchors, facts.anchors):
        log.warning("The config's anchors are used, but the model file states others: %s", facts.anchors)

    by_shape = _sort_indices_by_shape(source.heads)
    checked_size = reference.size_wh or size
    images = generate_parity_input(detector.input, checked_size)
    with (
        ThreadPoolExecutor(1) as executor,
        reference.start_worker(scratch, config.quantize.toolkit_version) as worker,
    ):
        reference_run = executor.submit(reference.run, worker, images)
        del source  # Each step frees the weights of the one before.
        heads = canonicalize_graph(heads, channels)
        write_onnx(Graph.from_outputs(heads, list(detector.get_output_shapes())), destination)
        del heads
        actual = run_onnx(destination, images, size)
        name, outputs = reference_run.result()
    if checked_size != size:
        name += f" at the file's own size, {checked_size[0]}x{checked_size[1]}"
    matched = dict(zip(by_shape, (outputs[index] for index in _sort_indices_by_shape(outputs)), strict=True))
    expected = [
        matched[index][:, channel_indices] for index, channel_indices in zip(order, channels, strict=True)
    ]
    return Conversion(
        facts=facts,
        parity=compare_outputs(name, dict(zip(detector.get_output_shapes(), expected, strict=True)), actual),
    )


def _contains_anchors(
    config_anchors: list[tuple[float, float]], model_anchors: list[tuple[float, float]]
) -> bool:
    """Return whether each of `model_anchors` is within one pixel of one of `config_anchors`."""
    return all(
        min(math.dist(anchor, candidate) for candidate in config_anchors) <= 1 for anchor in model_anchors
    )


def _sort_indices_by_shape(outputs: Sequence[Node | np.ndarray]) -> list[int]:
    """Return the indices of `outputs`, stably sorted by row count and then by channel count."""
    return sorted(range(len(outputs)), key=lambda i: (outputs[i].shape[2], outputs[i].shape[1]))


def _select_output_channels(detector: Detector) -> list[list[int]]:
    head_format, count = get_head_format(detector.head_format), len(detector.source_classes)
    return [
        channel_indices
        for head in detector.heads
        for channel_indices in head_format.select_channels(head, count, detector.source_class_indices)
    ]
