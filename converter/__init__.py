"""yolo2rknn: put a YOLO detector on a Rockchip NPU. Each command is also a function here."""

import os
from typing import TYPE_CHECKING, Any

from converter.common.errors import CheckError, InputError, ToolError, Yolo2RknnError
from converter.common.version import __version__ as __version__

if TYPE_CHECKING:
    from converter.api.build import build
    from converter.api.compare import compare
    from converter.api.convert import convert
    from converter.api.demo import demo
    from converter.api.detect import detect
    from converter.api.diagnose import diagnose
    from converter.api.inspect import inspect
    from converter.api.open_simulator import open_simulator
    from converter.api.quantize import quantize
    from converter.api.setup import setup
    from converter.api.sweep import sweep
    from converter.api.verify import verify
    from converter.scaffold.write import init

# ONNX Runtime uploads usage events by default, starting at its import. Workers inherit the variable.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = [
    "CheckError",
    "InputError",
    "ToolError",
    "Yolo2RknnError",
    "build",
    "compare",
    "convert",
    "demo",
    "detect",
    "diagnose",
    "init",
    "inspect",
    "open_simulator",
    "quantize",
    "setup",
    "sweep",
    "verify",
]


def __getattr__(name: str) -> Any:
    """Import a command on first use, so that `--help` starts quickly."""
    from importlib import import_module

    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(
        import_module("converter.scaffold.write" if name == "init" else f"converter.api.{name}"), name
    )
