"""The interface of all inference engines: from pixels to raw outputs."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar, Protocol, Self

import numpy as np

from converter.backends.engine_arguments import EngineArguments
from converter.backends.process import ToolkitProcesses
from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError


class Engine(Protocol):
    """A model that is ready to run."""

    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        """Map HWC uint8 pixels to float32 outputs, in the order of `Detector.get_output_shapes`."""


class Backend(ABC):
    """A model and its engine. It is picklable data until it is opened, so it can be sent to a cluster."""

    name: ClassVar[str]
    """Its key in `registry.ENGINES`."""
    is_thread_safe: ClassVar[bool] = True
    """Whether threads may share one engine. Otherwise each opens its own."""

    @classmethod
    @abstractmethod
    def from_arguments(cls, arguments: EngineArguments) -> Self:
        """Create the backend, without loading the model."""

    @abstractmethod
    def open_engine(self, processes: ToolkitProcesses) -> Engine:
        """Return an engine that is valid until `processes` is closed."""

    @property
    def is_slow(self) -> bool:
        """Whether `verify` should minimize the image count and print a time estimate."""
        return False

    def estimate_seconds(self, image_count: int) -> float:
        """Estimate the seconds that one engine of a slow backend needs for `image_count` images."""
        raise NotImplementedError

    def estimate_engine_bytes(self) -> int:
        """Estimate the memory of one unshared engine."""
        return 0

    def list_worker_files(self) -> dict[str, Path]:
        """Return the files that a cluster worker needs, by relative destination path."""
        engine = self.name
        raise InputError(
            t"The {engine} engine cannot run on a cluster.", "Omit --scheduler.", ErrorCode.INVALID_OPTION
        )

    def with_worker_directory(self, directory: Path, processes: ToolkitProcesses) -> Backend:
        """Return this backend for a worker that has its files in `directory`."""
        raise NotImplementedError
