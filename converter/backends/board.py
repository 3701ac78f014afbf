"""The shipped file on a connected board, through the toolkit's own connection.

This follows Rockchip's manuals. It has not yet been run against a board.
"""

import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from converter.backends.devices import BOARD_TIMEOUT_SECONDS, create_load_error
from converter.backends.engine_arguments import EngineArguments
from converter.backends.eval_perf import parse_frame_milliseconds, parse_layer_times
from converter.backends.fingerprint import Fingerprint, generate_fingerprint_inputs
from converter.backends.interface import Backend, Engine
from converter.backends.outputs import ToolkitEngine, find_output_order
from converter.backends.process import ToolkitProcess, ToolkitProcesses
from converter.backends.toolkit import CompileRequest
from converter.common.error_codes import ErrorCode
from converter.common.errors import ToolError
from converter.environments.toolkits import ToolkitInstallation
from converter.schemas.npu import BoardMeasurements, SimulatorDistance
from converter.schemas.recipe import PROBES, Recipe

_TIMED_FRAMES = 50
_EQUALITY_TOLERANCE = 1e-4
"""In logits: far below one 8-bit step, and above the rounding of a scale to float32."""


@dataclass(frozen=True)
class BoardBackend(Backend):
    """A build on one board. It runs the precompiled file if there is one, since that is deployed."""

    request: CompileRequest
    toolkit: ToolkitInstallation
    device: str
    sample_pixels: list[np.ndarray]
    """A few real inputs, to identify outputs of equal shape."""

    name = "board"

    @classmethod
    def from_arguments(cls, arguments: EngineArguments) -> Self:
        if arguments.toolkit is None or arguments.device is None:
            raise ValueError("The board engine requires `toolkit` and `device`.")
        request = CompileRequest.from_arguments(arguments)
        return cls(request, arguments.toolkit, arguments.device, list(arguments.sample_pixels))

    @property
    def file(self) -> Path:
        return self.request.precompiled or self.request.artifact

    def open_engine(self, processes: ToolkitProcesses) -> Engine:
        engine, lock = self._create_engine(processes), threading.Lock()

        def run_inference(pixels: np.ndarray) -> list[np.ndarray]:
            with lock:
                try:
                    return engine(pixels)
                except ToolError as error:
                    device, reason, log_path = self.device, error.cause, engine.process.log_path
                    raise ToolError(
                        t"The board {device} stopped answering. {reason}",
                        t"Check its cable and power, and run the same command again: it resumes. The "
                        t"toolkit's log is {log_path}.",
                        ErrorCode.BOARD_UNAVAILABLE,
                    ) from error

        return run_inference

    def profile_board(self, processes: ToolkitProcesses) -> BoardMeasurements:
        """Measure time and memory on separate connections, since each measurement affects the others."""
        engine, notes = self._create_engine(processes), []
        process = engine.process
        versions = " ".join(re.findall(r"(?:API|DRV):.*", process.call("get_versions")))
        distance = self._compare_with_simulator(engine)
        # Left to itself, toolkit2 would change the board's clocks.
        options = {"loop_cnt": _TIMED_FRAMES} if self.toolkit.generation == 1 else {"fix_freq": False}

        def run_eval_perf() -> str:
            return process.capture_output("eval_perf", **options)

        def try_measurement[T](what: str, measure: Callable[[], T], **mode: bool) -> T | None:
            """Return None on failure: support varies by chip, driver and file."""
            try:
                self._connect_board(process, **mode)
                if result := measure():
                    return result
            except ToolError:
                pass
            notes.append(f"The board did not report {what}.")
            return None

        return BoardMeasurements(
            device=self.device,
            versions=versions,
            milliseconds=try_measurement("its frame time", lambda: parse_frame_milliseconds(run_eval_perf())),
            layers=try_measurement(
                "the time by layer", lambda: parse_layer_times(run_eval_perf()), perf_debug=True
            )
            or [],
            memory_bytes=try_measurement(
                "its memory use", lambda: process.call("measure_memory"), eval_mem=True
            ),
            simulator_distance=distance,
            output_order=engine.output_order,
            notes=notes,
        )

    def _create_engine(self, processes: ToolkitProcesses) -> ToolkitEngine:
        request, process = self.request, processes.start_process(self.toolkit)
        process.timeout_seconds, process.shutdown_call = BOARD_TIMEOUT_SECONDS, "disconnect"
        (process.directory / "saved.rknn").symlink_to(self.file.absolute())
        self._connect_board(process)
        inputs = [*generate_fingerprint_inputs(request.detector.input), *self.sample_pixels]
        order = find_output_order(process, request, Recipe.load(request.recipe_directory), inputs)
        return ToolkitEngine(process, request.detector, order)

    def _connect_board(self, process: ToolkitProcess, **mode: bool) -> None:
        runtime = {"target": self.request.target.name, "device_id": self.device, **mode}
        try:
            process.call("connect", path="saved.rknn", runtime=runtime)
        except ToolError as error:
            raise create_load_error(self.request.target, self.device, process.log_path) from error

    def _compare_with_simulator(self, engine: Engine) -> SimulatorDistance | None:
        """Compare `engine` with the simulator outputs stored in the fingerprint."""
        if not (self.request.recipe_directory / PROBES).exists():
            return None
        differences = Fingerprint.from_directory(self.request.recipe_directory).compute_differences(engine)
        return SimulatorDistance(
            inputs=len(differences),
            equal_percent=100 * float(np.mean(differences < _EQUALITY_TOLERANCE)),
            mean_error=float(differences.mean()),
            max_error=float(differences.max()),
        )
