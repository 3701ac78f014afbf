"""Rockchip's simulator, checked against the fingerprint of the built file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from converter.backends.compile import create_toolkit
from converter.backends.engine_arguments import EngineArguments
from converter.backends.fingerprint import Fingerprint
from converter.backends.interface import Backend, Engine
from converter.backends.outputs import ToolkitEngine, find_output_order
from converter.backends.process import ToolkitProcesses
from converter.backends.toolkit import CompileRequest
from converter.common.error_codes import ErrorCode
from converter.common.errors import SimulatorMismatchError, ToolError
from converter.environments.toolkits import ToolkitInstallation, find_toolkit
from converter.graph.cost import compute_total_workload
from converter.graph.onnx_io import read_onnx
from converter.schemas.recipe import MODEL, CompiledRecipe

_PROCESS_BYTES = 700 << 20
_BYTES_PER_MODEL_BYTE = 10
_TOOLKIT1_MULTIPLICATIONS_A_SECOND = 1e8
"""From the only public figure: 80 seconds per image for YOLOv5s."""


@dataclass(frozen=True)
class SimulatorBackend(Backend):
    """A finished build in its toolkit's simulator, which uses one core."""

    request: CompileRequest
    toolkit: ToolkitInstallation

    name = "simulator"
    is_thread_safe = False

    @classmethod
    def from_arguments(cls, arguments: EngineArguments) -> Self:
        if arguments.toolkit is None:
            raise ValueError("The simulator engine requires `toolkit`.")
        return cls(CompileRequest.from_arguments(arguments), arguments.toolkit)

    def open_engine(self, processes: ToolkitProcesses) -> Engine:
        request, process = self.request, processes.start_process(self.toolkit, single_thread=True)
        recipe, fingerprint = (
            CompiledRecipe.load(request.recipe_directory),
            Fingerprint.from_directory(request.recipe_directory),
        )
        toolkit = create_toolkit(process, request)
        toolkit.restore_state(recipe, fingerprint.pixels[0])
        toolkit.start_simulator()
        order = fingerprint.output_order or find_output_order(process, request, recipe, [*fingerprint.pixels])
        engine = ToolkitEngine(process, request.detector, order)
        if fingerprint.compute_differences(engine).any():
            artifact = request.artifact.name
            raise SimulatorMismatchError(
                t"The simulator does not reproduce the outputs recorded when {artifact} was built, so it "
                t"cannot verify that file. Its rounding differs slightly between kinds of processor.",
                "Run `yolo2rknn build` without --scheduler, which quantizes again here, or verify on the "
                "kind of machine that quantized.",
                ErrorCode.SIMULATOR_MISMATCH,
            )
        return engine

    @property
    def is_slow(self) -> bool:
        return self.toolkit.generation == 1

    def estimate_seconds(self, image_count: int) -> float:
        work = compute_total_workload(read_onnx(self.request.recipe_directory / MODEL))
        runs = image_count + len(Fingerprint.from_directory(self.request.recipe_directory).pixels)
        return runs * work.multiplications / _TOOLKIT1_MULTIPLICATIONS_A_SECOND

    def estimate_engine_bytes(self) -> int:
        return _PROCESS_BYTES + _BYTES_PER_MODEL_BYTE * (self.request.recipe_directory / MODEL).stat().st_size

    def list_worker_files(self) -> dict[str, Path]:
        """Return the recipe, and for toolkit 1.x, which simulates the saved file, also the `.rknn`."""
        files = {f"recipe/{path.name}": path for path in self.request.recipe_directory.iterdir()}
        artifact = self.request.artifact
        return files | {artifact.name: artifact} if self.toolkit.generation == 1 else files

    def with_worker_directory(self, directory: Path, processes: ToolkitProcesses) -> Backend:
        toolkit = find_toolkit(self.request.target, self.toolkit.version)
        if toolkit.version != self.toolkit.version:
            distribution, actual, expected = toolkit.distribution, toolkit.version, self.toolkit.version
            raise ToolError(
                t"A worker has {distribution} {actual}, but the client has {expected}.",
                "Run the same image on all machines.",
                ErrorCode.CLUSTER_FAILED,
            )
        artifact = directory / self.request.artifact.name
        return SimulatorBackend(
            replace(self.request, recipe_directory=directory / "recipe", artifact=artifact), toolkit
        )
