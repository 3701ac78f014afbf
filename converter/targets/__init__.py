"""The table of chips. No module of this package imports NumPy."""

import difflib
from dataclasses import dataclass
from typing import Literal

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.targets.profiles import TOOLKIT1_NPU, TOOLKIT2_NPU, NpuProfile


@dataclass(frozen=True)
class Target:
    """One chip, and the features that vary within its NPU generation."""

    name: str
    npu: NpuProfile
    float16: bool = True
    board_code: bool = False
    """Whether `quantize` writes `board/` for this chip. Its runtime must return plain NCHW outputs."""
    output_layout: str = "NCHW"

    @property
    def toolkit_generation(self) -> Literal[1, 2]:
        return self.npu.toolkit_generation


TARGETS = {
    target.name: target
    for target in (
        Target("rv1126", TOOLKIT1_NPU, float16=False, board_code=True),
        Target("rv1109", TOOLKIT1_NPU, float16=False, board_code=True),
        Target("rv1126b", TOOLKIT2_NPU, board_code=True),
        Target("rv1103", TOOLKIT2_NPU, float16=False, output_layout="NHWC, padded channels"),
        Target("rv1103b", TOOLKIT2_NPU, float16=False),
        Target("rv1106", TOOLKIT2_NPU, float16=False, output_layout="NHWC, padded channels"),
        Target("rv1106b", TOOLKIT2_NPU, float16=False),
        Target("rk3562", TOOLKIT2_NPU, board_code=True),
        Target("rk3566", TOOLKIT2_NPU, board_code=True),
        Target("rk3568", TOOLKIT2_NPU, board_code=True),
        Target("rk3576", TOOLKIT2_NPU, board_code=True),
        Target("rk3588", TOOLKIT2_NPU, board_code=True),
    )
}


def find_target(name: str) -> Target:
    """Return the chip called `name`, ignoring case."""
    key = name.strip().lower()
    if key in TARGETS:
        return TARGETS[key]
    choices = f"Choose from: {', '.join(TARGETS)}."
    if key == "rk2118":
        raise InputError(
            t"The {key} has no 8-bit mode, so it is not a target.",
            choices,
            ErrorCode.UNKNOWN_TARGET,
            {"name": name},
        )
    suggestions = difflib.get_close_matches(key, TARGETS, n=2)
    hint = f"Did you mean {' or '.join(suggestions)}? " if suggestions else ""
    raise InputError(t"Unknown target {name!r}.", hint + choices, ErrorCode.UNKNOWN_TARGET)
