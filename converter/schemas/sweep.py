"""The result of `sweep`: float accuracy against estimated frame time, over input sizes."""

from typing import Literal

from converter.schemas.npu import Milliseconds
from converter.schemas.record import Record


class SizeAccuracy(Record):
    """In points. The last three are mAP50-95 by object size, and None where there is no such object."""

    map50_95: float
    map50: float
    small: float | None
    medium: float | None
    large: float | None


class SweptSize(Record):
    width: int
    height: int
    milliseconds: Milliseconds | None
    """None for a chip with no published times to fit."""
    accuracy: SizeAccuracy


class Sweep(Record):
    format: Literal[1] = 1
    name: str
    target: str
    reference: Literal["labels", "largest"]
    """What accuracy is measured against: the labels, or the boxes found at the largest size."""
    photos: int
    sizes: list[SweptSize]
    """Smallest first."""
    fps: float | None = None
    choice: SweptSize | None = None
    """The most accurate size that is estimated to reach `fps`; None if none is."""
    config_line: str | None = None
    """The config's whole `input` section with the size of `choice`, as one line."""
    max_frame_time_ms: float | None = None
    """The config's verify.max_frame_time_ms, which `choice` also meets."""
    size_limit: int | None = None
    """The longer side at which the search ended although larger sizes may reach `fps`."""
    float16: bool = False
    """Whether the times are those of a float16 build."""
