"""The interface of both generations of Rockchip's toolkit."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from converter.backends.engine_arguments import EngineArguments
from converter.backends.process import ToolkitProcess
from converter.graph.graph import Graph
from converter.graph.onnx_io import read_onnx
from converter.runtime.spec import Detector
from converter.schemas.npu import Npu
from converter.schemas.recipe import MODEL, CompiledRecipe, Recipe
from converter.targets import Target


@dataclass(frozen=True)
class CompileRequest:
    """One model for one chip: where its recipe is, and where its `.rknn` goes."""

    target: Target
    detector: Detector
    recipe_directory: Path
    artifact: Path
    precompiled: Path | None = None
    custom_string: str = ""
    """Stored in the file where the toolkit allows, for a board to query."""

    @classmethod
    def from_arguments(cls, arguments: EngineArguments) -> Self:
        return cls(
            arguments.target,
            arguments.detector,
            arguments.recipe_directory,
            arguments.artifact,
            arguments.precompiled,
        )


class Toolkit(ABC):
    """One generation's calls, made in a process of its own."""

    def __init__(self, process: ToolkitProcess, request: CompileRequest) -> None:
        self.process = process
        self.request = request
        (process.directory / "model.onnx").symlink_to((request.recipe_directory / MODEL).absolute())

    @cached_property
    def graph(self) -> Graph:
        """The model that the toolkit is given."""
        return read_onnx(self.request.recipe_directory / MODEL)

    @abstractmethod
    def calibrate_ranges(self, recipe: Recipe, images: list[np.ndarray]) -> CompiledRecipe:
        """Return the recipe with the ranges that the toolkit will use."""

    @abstractmethod
    def export(self, recipe: CompiledRecipe) -> None:
        """After `calibrate`, compile and write the request's files."""

    @abstractmethod
    def restore_state(self, recipe: CompiledRecipe, pixels: np.ndarray) -> None:
        """Restore the state after `export`, from `recipe` and any one input."""

    @abstractmethod
    def start_simulator(self) -> None:
        """After `export` or `restore_state`, make the process ready to `infer`."""

    @abstractmethod
    def summarize_cost(self, recipe: CompiledRecipe, simulating: bool) -> Npu:
        """After `export`, return the file's cost. `simulating` means that the simulator is started."""
