"""Head formats: the layout of a head's outputs and their decode. Imports no NumPy until one is used."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .base import HeadFormat

HEAD_FORMAT_NAMES = ["yolov3", "yolov5", "yolox", "yolov8"]
"""Each names a module of this package that defines `HEAD_FORMAT`."""
DEFAULT_HEAD_FORMAT = "yolov3"
"""Assumed for anchored heads whose model file does not contain the decode."""


@cache
def get_head_format(name: str) -> HeadFormat:
    return import_module(f"{__name__}.{name}").HEAD_FORMAT


def list_head_formats() -> list[HeadFormat]:
    return list(map(get_head_format, HEAD_FORMAT_NAMES))
