"""Tasks: the results beside a box, and their geometry. Imports no NumPy until one is used."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .base import Task

TASK_NAMES = ["detect"]
"""Each names a module of this package that defines `TASK`."""


@cache
def get_task(name: str) -> Task:
    return import_module(f"{__name__}.{name}").TASK
