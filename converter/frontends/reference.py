"""Run a source model, or a reader that needs TensorFlow, in a worker process."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from converter.common.error_codes import ErrorCode
from converter.common.errors import ToolError
from converter.environments.fork_server import Interpreter
from converter.environments.worker import WorkerProcess

_VARIABLES = {
    "CUDA_VISIBLE_DEVICES": "-1",
    "KERAS_BACKEND": "tensorflow",
    "KERAS_HOME": f"{os.devnull}/keras",  # Keras neither reads the user's settings nor writes its own.
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "TF_USE_LEGACY_KERAS": "0",
    "HDF5_USE_FILE_LOCKING": "FALSE",
}
_RUNNERS_WITHOUT_TENSORFLOW = ("onnx_model", "openvino_model")


class ReaderProcess(WorkerProcess):
    """A worker whose log is in scratch space, so its errors quote the end of the log."""

    description = "The model reader"

    def create_error(self, problem: str) -> ToolError:
        log_tail = " ".join(self.log_path.read_text(errors="replace").strip().splitlines()[-3:])[-500:]
        return ToolError(
            t"{self.description} {problem}. Its last output: {log_tail or 'none'}",
            "Check free memory and disk space, and that the model opens in its own framework.",
            ErrorCode.WORKER_FAILED,
        )


def start_runner(runner: str, scratch: Path) -> ReaderProcess:
    """Start a worker for the module `runner` of `converter.frontends.runners`."""
    preload = () if runner in _RUNNERS_WITHOUT_TENSORFLOW else ("tensorflow",)
    interpreter = Interpreter(preload=preload, variables=tuple(_VARIABLES.items()))
    return ReaderProcess(interpreter, f"converter.frontends.runners.{runner}", scratch, scratch)


def call_runner(runner: str, scratch: Path, *arguments: Any) -> Any:
    """Return `run(*arguments)` of `runner`. The files that it writes stay in `scratch`."""
    with start_runner(runner, scratch) as worker:
        worker.keep_directory = True
        return worker.call("run", *arguments)


@dataclass(frozen=True)
class Reference:
    """How to run the source independently: `runner.run(images, *arguments)` returns a name and NCHW heads.

    The heads may come in any order, except that those of one shape keep the order of `SourceModel.heads`.
    """

    runner: str
    arguments: Sequence[Any]
    size_wh: tuple[int, int] | None = None
    """Set if the source runs at this size only."""

    def start_worker(self, scratch: Path, toolkit2_version: str | None) -> WorkerProcess:
        return start_runner(self.runner, scratch)

    def run(self, worker: WorkerProcess, images: np.ndarray) -> tuple[str, list[np.ndarray]]:
        return worker.call("run", images, *self.arguments)
