"""Check the written ONNX against an independent run of its source."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as state

from converter.common.error_codes import ErrorCode
from converter.common.errors import CheckError
from converter.graph.canonical import resize_graph_input
from converter.graph.graph import INPUT, Graph
from converter.graph.onnx_io import read_onnx, to_onnx
from converter.runtime.spec import Preprocessing
from converter.schemas.conversion import Parity

TOLERANCE = 2e-4
"""Relative to a head's largest value. Rounding error is ten times lower; a wrong epsilon exceeds it."""
_REMEDY = "Export the model in another format (docs/models.md) and convert that; please report this one."


def generate_parity_input(preprocessing: Preprocessing, size_wh: tuple[int, int]) -> np.ndarray:
    """Generate a seeded, normalized image with detail at every scale."""
    width, height = size_wh
    random = np.random.default_rng(0)
    pixels = np.zeros((preprocessing.channels, height, width))
    for cell in (1, 5, 19, 67):
        blocks = random.uniform(-60, 60, (len(pixels), height // cell + 1, width // cell + 1))
        pixels += blocks.repeat(cell, axis=1).repeat(cell, axis=2)[:, :height, :width]
    mean, std = (np.reshape(values, (-1, 1, 1)) for values in (preprocessing.mean, preprocessing.std))
    return (((pixels + 128).clip(0, 255) - mean) / std).astype(np.float32)[None]


def run_onnx(path: Path, images: np.ndarray, size_wh: tuple[int, int]) -> list[np.ndarray]:
    """Run the canonical file at `path`, whose input is `size_wh`, on `images` of any size."""
    model: Path | bytes = path
    height, width = images.shape[2:]
    if (width, height) != size_wh:
        model = to_onnx(
            Graph(resize_graph_input(read_onnx(path).outputs, (width, height)))
        ).SerializeToString()
    try:
        return create_unoptimized_session(model).run(None, {INPUT: images})
    except (state.Fail, state.InvalidArgument, state.InvalidGraph, state.NotImplemented) as error:
        raise CheckError(
            t"ONNX Runtime cannot run the converted model: {error}", _REMEDY, ErrorCode.PARITY_FAILED
        ) from error


def create_unoptimized_session(model: Path | bytes) -> onnxruntime.InferenceSession:
    """Create a session without graph optimization, which costs more than it saves in one run."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def compare_outputs(
    reference: str, expected: Mapping[str, np.ndarray], actual: Sequence[np.ndarray]
) -> Parity:
    """Return the result of the head that is closest to its limit. Raise CheckError if one exceeds it."""
    results = []
    for (name, expected_output), actual_output in zip(expected.items(), actual, strict=True):
        if expected_output.shape != actual_output.shape:
            raise CheckError(
                t"{name} is {actual_output.shape} in ONNX but {expected_output.shape} in {reference}.",
                _REMEDY,
                ErrorCode.PARITY_FAILED,
            )
        error = float(np.abs(expected_output - actual_output).max())
        limit = TOLERANCE * float(np.abs(expected_output).max())
        if not np.isfinite(limit):
            raise CheckError(
                t"The source model overflows in {reference}: {name} is not finite.",
                "Check input.mean and input.std, and that training did not diverge.",
                ErrorCode.PARITY_FAILED,
            )
        if not error <= limit:
            raise CheckError(
                t"{name} differs from {reference} by up to {error:.3g}; the limit is {limit:.3g}.",
                _REMEDY,
                ErrorCode.PARITY_FAILED,
            )
        results.append(Parity(reference=reference, max_error=error, limit=limit))
    return max(results, key=lambda result: result.max_error / (result.limit or 1))
