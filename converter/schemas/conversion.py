"""What `convert` learns about a source model."""

from typing import Literal

from converter.config.schema import HeadFormatName
from converter.runtime.spec import Resize
from converter.schemas.record import Record


class ModelFacts(Record):
    """What a model file says about itself. Lists run over the heads, coarsest first; None is unknown."""

    format: str
    strides: list[int]
    channels: list[int]
    """Of all the outputs at each stride together."""
    head: HeadFormatName | None = None
    """The head format, where the file's decode or the layout of its outputs shows it."""
    size_wh: tuple[int, int] | None = None
    input_channels: int = 3
    input_divisor: float | None = None
    """What the graph divides its input by, where it brings pixels from 0..255 to a small range itself."""
    anchors: list[tuple[float, float]] | None = None
    masks: list[list[int]] | None = None
    scale_xy: list[float] | None = None
    decode_read: bool = False
    """The graph goes all the way to boxes, and they are those of our decode with the values above."""
    objectness_only: bool = False
    """The graph has one class, and its outputs do not depend on the class channel."""
    constant_class_score: float | None = None
    """The lowest score of a one-class model's class channel, if the weights make it constant."""
    class_count: int | None = None
    classes: list[str] | None = None
    resize: Resize | None = None
    """How images were fitted to the input in training, where the file shows it. Only `init` uses it."""
    nms_kind: str | None = None
    """The NMS that the file asks for, where it is not plain NMS by IoU."""
    rebuilt: bool = False
    """Part of the network was rebuilt by us, so parity checks only our own reading of it."""
    notes: list[str] = []


class Parity(Record):
    """ONNX Runtime against an independent run of the source, on the heads."""

    reference: str
    max_error: float
    limit: float


class Conversion(Record):
    """The facts about a source model, and how closely the converted one follows it."""

    facts: ModelFacts
    parity: Parity


class ConversionRecord(Conversion):
    """The content of OUT/conversion.json."""

    format: Literal[1] = 1
    key: str
    sha256: str
