"""The reference for Darknet: OpenCV's own reader, on a copy of the model rewritten for what it lacks.

OpenCV has a smaller batch-norm epsilon than Darknet, no `relu6`, and only one source in a [shortcut].
It also rejects comments and byte-order marks that Darknet accepts.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from converter.environments.fork_server import Interpreter
from converter.environments.toolkits import find_toolkit2
from converter.environments.worker import WorkerProcess
from converter.frontends.darknet_cfg import Section
from converter.frontends.reference import ReaderProcess, Reference

EPSILON = 1e-5
"""The epsilon of Darknet's batch norm."""
_OPENCV_EPSILON = 1e-6
_HEADER = np.array([0, 2, 0, 0, 0], "<i4")
Options = dict[str, Any]


class DarknetLayer(NamedTuple):
    """A section of the cfg, with what the reference run needs to know about it."""

    section: Section
    channels: int
    weights: slice
    """The layer's range of floats in the weights file."""


class DarknetReference(Reference):
    """Runs in rknn-toolkit2's environment, which has OpenCV 4. OpenCV 5 has no Darknet reader."""

    def start_worker(self, scratch: Path, toolkit2_version: str | None) -> WorkerProcess:
        interpreter = Interpreter(find_toolkit2(toolkit2_version).ensure_command())
        return ReaderProcess(interpreter, self.runner, scratch, scratch)

    def run(self, worker: WorkerProcess, images: np.ndarray) -> tuple[str, list[np.ndarray]]:
        layer_names = _write_equivalent_model(worker.directory, images.shape, *self.arguments)
        return worker.call("run", images, "model.cfg", "model.weights", layer_names)


def _write_equivalent_model(
    directory: Path, input_shape: tuple[int, ...], values: np.ndarray, layers: list[DarknetLayer]
) -> list[str]:
    """Write model.cfg and model.weights, and return OpenCV's names of the head layers."""
    _, channels, height, width = input_shape
    sections: list[tuple[str, Options]] = []
    output_indices: list[int] = []  # The index of each layer's output in the rewritten sections.
    heads = []
    with (directory / "model.weights").open("wb") as file:
        _HEADER.tofile(file)
        for layer in layers:
            if layer.section.kind == "yolo":  # Its input is a head, which is compared before its logistic.
                sections[-1][1]["activation"] = "linear"
                heads.append(f"{'bn' if sections[-1][1]['batch_normalize'] else 'conv'}_{len(sections) - 1}")
            for kind, options, numbers in _iter_equivalent_sections(
                layer, values[layer.weights], output_indices
            ):
                sections.append((kind, options))
                np.asarray(numbers, "<f4").tofile(file)
            output_indices.append(len(sections) - 1)
    lines = []
    for kind, options in [("net", {"width": width, "height": height, "channels": channels}), *sections]:
        lines += [f"[{kind}]", *(f"{key}={value}" for key, value in options.items())]
    (directory / "model.cfg").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return heads


def _iter_equivalent_sections(
    layer: DarknetLayer, numbers: np.ndarray, output_indices: list[int]
) -> Iterator[tuple[str, Options, Any]]:
    """Yield the sections and weights with which OpenCV computes what Darknet computes for `layer`."""
    section, channels = layer.section, layer.channels
    options: Options = dict(section.options)
    if section.kind == "route":
        options["layers"] = ",".join(str(output_indices[index]) for index in section.get_integers("layers"))
    if section.kind not in ("convolutional", "shortcut", "scale_channels", "sam"):
        yield section.kind, options, []
        return

    options["activation"] = {"silu": "swish", "relu6": "relu"}.get(section.activation, section.activation)
    if section.kind == "convolutional":
        options["batch_normalize"] = int(section.has_batch_norm)
        if section.has_batch_norm:  # Biases, scales and means come before the variances.
            numbers = numbers.copy()
            numbers[3 * channels : 4 * channels] += EPSILON - _OPENCV_EPSILON
    else:
        *others, options["from"] = (output_indices[index] for index in section.get_integers("from"))
        for other in others:
            yield section.kind, {"from": other, "activation": "linear"}, []
    yield section.kind, options, numbers

    if section.activation == "relu6":  # min(x, 6) = 6 - relu(6 - x)
        for activation in ("relu", "linear"):
            depthwise = {"filters": channels, "groups": channels, "size": 1, "activation": activation}
            yield "convolutional", depthwise, np.repeat([6, -1], channels)
