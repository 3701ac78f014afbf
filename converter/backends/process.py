"""A worker process that runs Rockchip's toolkit."""

import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from converter.common.error_codes import ErrorCode
from converter.common.errors import ToolError
from converter.environments.fork_server import Interpreter
from converter.environments.toolkits import ToolkitInstallation
from converter.environments.worker import WorkerProcess

_TIMEOUT_SECONDS = 12 * 3600
"""Toolkit 1.x, and mmse on a large model, can take hours in one call."""
_VARIABLES = {
    "CUDA_VISIBLE_DEVICES": "",
    # Calibration and simulation free and allocate the same large arrays for every image.
    **dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(128 << 20)),
}
_SINGLE_THREAD_VARIABLES = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class ToolkitProcess(WorkerProcess):
    """Toolkit2's processes fork from one import. Toolkit 1.x is not known to survive a fork."""

    description = "Rockchip's toolkit"

    def __init__(
        self, toolkit: ToolkitInstallation, scratch: Path, logs: Path, single_thread: bool = False
    ) -> None:
        preload = ("rknn.api",) if toolkit.generation == 2 else ()
        variables = _VARIABLES | (_SINGLE_THREAD_VARIABLES if single_thread or preload else {})
        interpreter = Interpreter(toolkit.ensure_command(), preload, tuple(variables.items()))
        super().__init__(interpreter, f"toolkit{toolkit.generation}", scratch, logs)
        self.timeout_seconds = _TIMEOUT_SECONDS

    def capture_output(self, name: str, **arguments: Any) -> str:
        """Make a call, and return what the toolkit printed during it."""
        start = self.log_path.stat().st_size
        self.call(name, **arguments)
        return self.log_path.read_bytes()[start:].decode(errors="replace")

    def run_inference(self, pixels: np.ndarray) -> list[np.ndarray]:
        return self.call("infer", pixels)

    def write_images(self, images: Iterable[np.ndarray]) -> str:
        """Save input-sized pixels losslessly under names with no spaces, and return the list's name.

        Both toolkits read a PNG as RGB, so the channels arrive in the order given, whatever that is.
        """
        from PIL import Image

        files = []
        for index, pixels in enumerate(images):
            files.append(f"photo{index}.png")
            Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(
                self.directory / files[-1], compress_level=0
            )
        (self.directory / "photos.txt").write_text("".join(f"{file}\n" for file in files))
        return "photos.txt"


class ToolkitProcesses:
    """Starts toolkit processes for any thread, and ends them all when it is closed."""

    def __init__(self, scratch: Path, logs: Path) -> None:
        self.scratch, self.logs = scratch, logs
        self._lock = threading.Lock()
        self._started: list[ToolkitProcess] = []
        self._closed = False

    def __enter__(self) -> ToolkitProcesses:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start_process(self, toolkit: ToolkitInstallation, single_thread: bool = False) -> ToolkitProcess:
        with self._lock:
            if self._closed:
                raise ToolError("The run was stopped.", "Run it again; it resumes.", ErrorCode.INTERRUPTED)
            process = ToolkitProcess(toolkit, self.scratch, self.logs, single_thread)
            self._started.append(process)
            return process

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for process in self._started:
                process.close()
