"""The float model and the emulator, both on ONNX Runtime."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from converter.backends.engine_arguments import EngineArguments
from converter.backends.interface import Backend, Engine
from converter.backends.process import ToolkitProcesses
from converter.graph.runtime import OnnxRunner
from converter.runtime.spec import Preprocessing
from converter.schemas.recipe import MODEL, SETTINGS


@dataclass(frozen=True)
class FloatBackend(Backend):
    """The converted model, unquantized."""

    model: Path
    spec: Preprocessing
    threads: int = 1

    name = "float"

    @classmethod
    def from_arguments(cls, arguments: EngineArguments) -> Self:
        return cls(arguments.float_model, arguments.detector.input, arguments.thread_count)

    def open_engine(self, processes: ToolkitProcesses) -> Engine:
        return OnnxRunner(self.model, self.spec, self.threads)

    def list_worker_files(self) -> dict[str, Path]:
        return {MODEL: self.model}

    def with_worker_directory(self, directory: Path, processes: ToolkitProcesses) -> Backend:
        return replace(self, model=directory / MODEL)


@dataclass(frozen=True)
class EmulatorBackend(Backend):
    """A recipe's arithmetic, with no toolkit."""

    recipe_directory: Path
    spec: Preprocessing

    name = "emulator"

    @classmethod
    def from_arguments(cls, arguments: EngineArguments) -> Self:
        return cls(arguments.recipe_directory, arguments.detector.input)

    def open_engine(self, processes: ToolkitProcesses) -> Engine:
        from converter.backends.emulator import open_emulator

        return open_emulator(self.recipe_directory, self.spec)

    def list_worker_files(self) -> dict[str, Path]:
        return {f"recipe/{name}": self.recipe_directory / name for name in (MODEL, SETTINGS)}

    def with_worker_directory(self, directory: Path, processes: ToolkitProcesses) -> Backend:
        return replace(self, recipe_directory=directory / "recipe")
