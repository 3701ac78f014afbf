"""The registry of engines. An engine is one module with a `Backend` subclass, and one row of `ENGINES`.

Importing this module loads neither NumPy nor any engine.
"""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from converter.backends.engine_arguments import EngineArguments as EngineArguments
from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError

if TYPE_CHECKING:
    from converter.backends.interface import Backend


@dataclass(frozen=True)
class EngineSpec:
    """What the pipeline knows about an engine without importing it."""

    name: str
    """The value of `--engine`."""
    title: str
    """The name in reports."""
    backend_class: str
    """`module:class` of its `Backend`."""
    report_directory: str | None
    """Relative to the target's directory. None for the float model, which cannot verify a build."""
    is_estimate: bool = False
    """Whether it only models the 8-bit arithmetic, so that it cannot run float16 or pass a file."""
    needs_artifact: bool = False
    needs_toolkit: bool = False
    needs_device: bool = False
    """Whether it runs on connected hardware: its results are never reused, and its failure overrules."""
    supports_cluster: bool = True
    fallback: str | None = None
    """The engine that replaces this one where the toolkit release has no simulator."""

    @property
    def is_quantized(self) -> bool:
        return self.report_directory is not None

    def create_backend(self, arguments: EngineArguments) -> Backend:
        return pkgutil.resolve_name(self.backend_class).from_arguments(arguments)


ENGINES = {
    engine.name: engine
    for engine in (
        EngineSpec("float", "Float model", "converter.backends.onnx_runtime:FloatBackend", None),
        EngineSpec(
            "simulator",
            "NPU simulator",
            "converter.backends.simulator:SimulatorBackend",
            report_directory="",
            needs_artifact=True,
            needs_toolkit=True,
            fallback="emulator",
        ),
        EngineSpec(
            "emulator",
            "Emulator",
            "converter.backends.onnx_runtime:EmulatorBackend",
            report_directory="estimate",
            is_estimate=True,
        ),
        EngineSpec(
            "board",
            "Board",
            "converter.backends.board:BoardBackend",
            report_directory="on-board",
            needs_artifact=True,
            needs_toolkit=True,
            needs_device=True,
            supports_cluster=False,
        ),
    )
}


def list_verification_engines() -> list[str]:
    """Return the names that `verify` and `build` accept."""
    return [name for name, engine in ENGINES.items() if engine.is_quantized]


def list_detection_engines() -> list[str]:
    """Return the names that `detect` accepts."""
    return [name for name, engine in ENGINES.items() if not engine.needs_device]


def find_engine(name: str, choices: Sequence[str]) -> EngineSpec:
    """Return the engine called `name`. Raise InputError unless it is one of `choices`."""
    if name not in choices:
        raise InputError(
            t"Unknown engine {name!r}.", f"Choose from: {', '.join(choices)}.", ErrorCode.INVALID_OPTION
        )
    return ENGINES[name]
