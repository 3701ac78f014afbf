"""Identifying a toolkit's outputs, which have no names and no guaranteed order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from converter.backends.process import ToolkitProcess
from converter.backends.toolkit import CompileRequest
from converter.graph.runtime import OnnxRunner
from converter.runtime.spec import Detector
from converter.schemas.recipe import MODEL, Recipe


@dataclass(frozen=True)
class ToolkitEngine:
    """A toolkit's process as an engine."""

    process: ToolkitProcess
    detector: Detector
    output_order: list[str]
    """The names of the outputs, in the order that the toolkit gives them."""

    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        shapes, outputs = self.detector.get_output_shapes(), self.process.run_inference(pixels)
        actual, expected = [o.shape for o in outputs], [(1, *shapes[name]) for name in self.output_order]
        if actual != expected:
            raise self.process.create_error(f"gave outputs of {actual} instead of {expected}")
        return [outputs[self.output_order.index(name)] for name in shapes]


def find_output_order(
    process: ToolkitProcess, request: CompileRequest, recipe: Recipe, inputs: Sequence[np.ndarray]
) -> list[str]:
    """Name each output by its shape; where several have one shape, by its values on `inputs`."""
    names = {name: (1, *shape) for name, shape in request.detector.get_output_shapes().items()}
    first = process.run_inference(inputs[0])
    actual = [output.shape for output in first]
    if Counter(actual) != Counter(names.values()):
        raise process.create_error(f"gave outputs of {actual} instead of {list(names.values())}")
    if len(set(actual)) == len(actual):
        by_shape: dict[tuple[int, ...], str] = {shape: name for name, shape in names.items()}
        return [by_shape[shape] for shape in actual]
    toolkit_outputs = [first, *map(process.run_inference, inputs[1:])]
    reference_outputs = list(map(_create_reference_runner(request, recipe), inputs))
    return [list(names)[position] for position in _match_outputs(toolkit_outputs, reference_outputs)]


def _create_reference_runner(request: CompileRequest, recipe: Recipe) -> OnnxRunner:
    """Return the emulator if there are ranges, since tuned ranges clip the outputs."""
    from converter.graph.onnx_io import read_onnx
    from converter.quantization.fake_quant import QuantizedModel

    model, spec = request.recipe_directory / MODEL, request.detector.input
    if recipe.precision == "float16":
        return OnnxRunner(model, spec)
    return QuantizedModel.from_recipe(read_onnx(model), recipe).create_runner(spec)


def _match_outputs(
    toolkit_outputs: list[list[np.ndarray]], reference_outputs: list[list[np.ndarray]]
) -> list[int]:
    """Return the reference index of each toolkit output, minimizing the total mean difference."""
    from scipy.optimize import linear_sum_assignment

    stacked = [
        [np.stack(output) for output in zip(*side, strict=True)]
        for side in (toolkit_outputs, reference_outputs)
    ]
    distances = [
        [np.abs(a - b).mean() if a.shape == b.shape else np.inf for b in stacked[1]] for a in stacked[0]
    ]
    return list(linear_sum_assignment(distances)[1])
