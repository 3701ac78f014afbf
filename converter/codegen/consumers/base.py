"""The interface of a consumer."""

from abc import ABC, abstractmethod
from pathlib import Path

from converter.codegen.build import BuildSpec
from converter.runtime.spec import Detector
from converter.targets import Target


class Consumer(ABC):
    """A program that loads a `.rknn`. Only `write_files` may import NumPy."""

    @abstractmethod
    def find_incompatibility(self, target: Target, detector: Detector) -> str | None:
        """Return the reason why the program cannot load `detector` built for `target`, or None if it can."""

    def needs_selftest(self, target: Target, detector: Detector) -> bool:
        """Return whether the build must record self-test samples for `write_files`."""
        return False

    @abstractmethod
    def list_files(self, build: BuildSpec) -> list[str]:
        """Return every path that `write_files` may write, relative to the directory of the `.rknn`."""

    @abstractmethod
    def write_files(self, build: BuildSpec, samples_path: Path | None, directory: Path) -> None:
        """Write the program's files below `directory`. `samples_path` is a file that `Samples.save` wrote."""
