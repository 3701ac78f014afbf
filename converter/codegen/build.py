"""The description of one `.rknn` from which a consumer's files are generated."""

from dataclasses import dataclass

from converter.runtime.spec import Detector
from converter.targets import Target


@dataclass(frozen=True)
class BuildSpec:
    detector: Detector
    name: str
    target: Target
    key: str
    """The build key, as it follows "yolo2rknn " in the file's custom string."""
    score_floor: float
    output_order: list[str]
    """The outputs' names, in the order in which the built file returns them."""
