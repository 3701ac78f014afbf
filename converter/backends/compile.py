"""Building an `.rknn` with a toolkit, and recording what later runs need to know about it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from converter.backends.fingerprint import Fingerprint, generate_fingerprint_inputs
from converter.backends.interface import Engine
from converter.backends.outputs import ToolkitEngine, find_output_order
from converter.backends.process import ToolkitProcess
from converter.backends.rknn1 import Toolkit1
from converter.backends.rknn2 import Toolkit2
from converter.backends.toolkit import CompileRequest, Toolkit
from converter.environments.toolkits import ToolkitInstallation
from converter.quantization.params import QuantParams
from converter.schemas.npu import Npu
from converter.schemas.recipe import CompiledRecipe, Recipe

_TOOLKITS: dict[int, type[Toolkit]] = {1: Toolkit1, 2: Toolkit2}
_OUTPUT_ORDER_IMAGE_COUNT = 2
"""On synthetic inputs alone, two outputs may both saturate at the bottom of their ranges."""


@dataclass(frozen=True)
class CompileResult:
    """The results of compiling one file."""

    recipe: CompiledRecipe
    npu: Npu
    output_order: list[str]
    """The output names in the file's order, or in the ONNX model's order if there is no simulator."""
    simulator: Engine | None = None
    """It works while the process that built the file is open."""
    head_ranges_confirmed: bool | None = None
    """Whether the simulator's outputs show the recipe's ranges; None where there is nothing to compare."""


def create_toolkit(process: ToolkitProcess, request: CompileRequest) -> Toolkit:
    return _TOOLKITS[request.target.npu.toolkit_generation](process, request)


def build_artifact(
    installation: ToolkitInstallation,
    process: ToolkitProcess,
    request: CompileRequest,
    recipe: Recipe,
    images: list[np.ndarray],
    on_calibrated: Callable[[CompiledRecipe], object] = lambda recipe: None,
) -> CompileResult:
    """Write the files of `request`, and their fingerprint into the recipe directory.

    `on_calibrated` receives the recipe once its ranges are known, and runs while the toolkit compiles.
    """
    toolkit, executor = create_toolkit(process, request), ThreadPoolExecutor(1)
    compiled = toolkit.calibrate_ranges(recipe, images)
    built = executor.submit(_export_and_simulate, installation, toolkit, compiled, images)
    executor.shutdown(wait=False)  # After an error here, closing the process ends that thread.
    on_calibrated(compiled)
    return built.result()


def _export_and_simulate(
    installation: ToolkitInstallation, toolkit: Toolkit, recipe: CompiledRecipe, images: list[np.ndarray]
) -> CompileResult:
    process, request = toolkit.process, toolkit.request
    names = list(request.detector.get_output_shapes())
    toolkit.export(recipe)
    if not installation.has_simulator:
        return CompileResult(recipe, toolkit.summarize_cost(recipe, simulating=False), names)
    toolkit.start_simulator()
    npu = toolkit.summarize_cost(recipe, simulating=True)
    inputs = generate_fingerprint_inputs(request.detector.input)
    order = find_output_order(process, request, recipe, [*inputs, *images[:_OUTPUT_ORDER_IMAGE_COUNT]])
    simulator = ToolkitEngine(process, request.detector, order)
    outputs = list(map(simulator, inputs))
    Fingerprint.from_outputs(inputs, outputs, order).write_file(request.recipe_directory)
    if recipe.precision == "float16":
        return CompileResult(recipe, npu, order, simulator)
    confirmed = all(
        QuantParams(recipe.precision, *recipe.ranges[name]).can_represent(np.array(values))
        for name, *values in zip(names, *outputs, strict=True)
        if name not in recipe.float16_layers
    )
    return CompileResult(recipe, npu, order, simulator, confirmed)
