"""The keys of a config, their types and their defaults."""

import os
import re
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    ValidationInfo,
    field_validator,
    model_validator,
)

from converter.common.text import read_anchors, read_class_names, resolve_path
from converter.common.urls import is_url
from converter.runtime.heads import HEAD_FORMAT_NAMES
from converter.runtime.spec import Resize
from converter.targets import find_target
from converter.targets.consumers import CONSUMER_NAMES, DEFAULT_CONSUMER
from converter.targets.methods import MethodName

MAX_INPUT_SIDE = 4096
STANDARD_ARCHITECTURES = ("yolov3", "yolov3-tiny")

ToolkitVersion = Literal["2.5.0", "2.3.2"]
Weights = Literal["per_channel", "per_tensor"]
if TYPE_CHECKING:
    ConsumerName = str
    HeadFormatName = str
else:
    ConsumerName = Literal[*CONSUMER_NAMES]
    HeadFormatName = Literal[*HEAD_FORMAT_NAMES]
FindingName = Literal[
    "masks",
    "head_order",
    "color",
    "std",
    "resize",
    "class_ids",
    "head",
    "anchor_scale",
    "stability",
    "objectness_only",
    "label_geometry",
]


def _resolve_config_path(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, str | int) and str(value):
        return resolve_path((info.context or {}).get("directory", Path.cwd()), str(value))
    if isinstance(value, Path):
        return value
    raise ValueError("should be a path")


def _ensure_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _parse_prefixed_integer(value: Any) -> Any:
    """Parse YAML's hexadecimal and octal integers, which reach the schema as strings."""
    has_prefix = isinstance(value, str) and re.fullmatch(r"0x[\da-fA-F]+|0o[0-7]+", value)
    return int(value, 0) if has_prefix else value


def _broadcast_to_channels(value: Any) -> Any:
    values = _ensure_list(value)
    if len(values) not in (1, 3):
        raise ValueError("should be one number or three")
    return values if len(values) == 3 else [*values] * 3


ConfigPath = Annotated[Path, BeforeValidator(_resolve_config_path)]
InputSide = Annotated[int, Field(gt=0, le=MAX_INPUT_SIDE)]
Probability = Annotated[float, Field(gt=0, lt=1)]
Percent = Annotated[float, Field(ge=0, le=100)]
NameList = Annotated[list[str], BeforeValidator(_ensure_list), Field(min_length=1)]
type PerChannel[T] = Annotated[tuple[T, T, T], BeforeValidator(_broadcast_to_channels)]
TargetName = Annotated[str, AfterValidator(lambda name: find_target(name).name)]


class ConfigSection(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        defer_build=True,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _accept_empty_section(cls, value: Any) -> Any:
        return {} if value is None else value

    @field_validator("*", mode="before")
    @classmethod
    def _reject_boolean(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and annotation not in (bool, bool | None):
            raise ValueError("should not be true or false")
        return value


class Input(ConfigSection):
    """Where `color`, `std`, `resize` or `pad` is None, the head format's `training_input` applies."""

    width: InputSide | None = None
    """In pixels, a multiple of the largest stride. Default: the model file's."""
    height: InputSide | None = None
    """As `width`. Give both or neither."""
    color: Literal["rgb", "bgr"] | None = None
    """Channel order of the model, `mean` and `std`. Default: `rgb`; `bgr` for yolox."""
    mean: PerChannel[float] = (0.0, 0.0, 0.0)
    """One number or three. The model gets `(pixel - mean) / std`."""
    std: PerChannel[PositiveFloat] | None = None
    """One number or three. Default: 255; 1 for yolox."""
    resize: Resize | None = None
    """Default: `letterbox`; `letterbox_top_left` for yolox."""
    pad: Annotated[int, Field(ge=0, le=255), BeforeValidator(_parse_prefixed_integer)] | None = None
    """Gray level of the padding. Default: 114; 128 for yolov3."""

    @model_validator(mode="after")
    def _require_width_and_height(self) -> Input:
        if (self.width is None) != (self.height is None):
            raise ValueError("needs both width and height")
        return self

    @property
    def size_wh(self) -> tuple[int, int] | None:
        return (self.width, self.height) if self.width and self.height else None


class Calibration(ConfigSection):
    images: ConfigPath | None = None
    """A directory, list file or video. Required to quantize."""


class Quantize(ConfigSection):
    method: MethodName = "tuned"
    """The quantization method."""
    weights: Weights | None = None
    """Granularity of the weight scales. Default: the chip's finest."""
    precompile: bool = False
    """Also write a precompiled file (original RV1126 and RV1109, toolkit 1.7.3)."""
    max_slowdown: Annotated[float, Field(ge=0)] = 25
    """Percent of estimated frame time that `tuned` may add with 16-bit layers."""
    toolkit_version: ToolkitVersion | None = None
    """The rknn-toolkit2 release. Default: that of `YOLO2RKNN_TOOLKIT2_PYTHON`, else 2.5.0."""


class Postprocess(ConfigSection):
    score: Probability = 0.25
    """Threshold on class score times objectness."""
    class_scores: dict[str, Probability] = {}
    """Thresholds by class name, which override `score`."""
    iou: Annotated[float, Field(gt=0, le=1)] = 0.45
    """IoU threshold of per-class NMS."""
    max_boxes: Annotated[int, Field(gt=0, le=10_000)] = 100
    """Maximum detections per image."""
    scale_xy: Annotated[list[PositiveFloat], BeforeValidator(_ensure_list)] | None = None
    """Darknet's `scale_x_y`, one or one per head. Default: the model file's, else 1; 2 for yolov5."""
    objectness_only: bool | None = None
    """Ignore a one-class model's class channel. Default: as the model file decodes, else false."""


class Verify(ConfigSection):
    images: ConfigPath | None = None
    """A directory, list file or video. Default: a held-out third of `calibration.images`, at most 500."""
    labels: ConfigPath | None = None
    """A label file or directory. Default: mAP is not evaluated."""
    score_floor: Probability = 0.005
    """Lowest score that counts toward mAP. No threshold may be lower."""
    class_map: dict[str, str] = {}
    """Label class to model class, such as `{car: vehicle}`."""
    max_drift: Percent = 25
    """Limit on drift, in points."""
    max_mismatch: Percent = 10
    """Limit on lost and on new boxes, in percent."""
    max_map_drop: Percent = 2.0
    """Limit on the loss of mAP50-95, in points."""
    min_map50: Percent = 1
    """Minimum mAP50 of the float and the quantized model."""
    baseline: ConfigPath | None = None
    """An earlier build's target directory; fail if clearly worse. Default: no comparison."""
    required_classes: Annotated[list[str], BeforeValidator(_ensure_list)] = []
    """Classes that must have enough objects to be evaluated."""
    max_frame_time_ms: PositiveFloat | None = None
    """Limit on the measured, else the estimated, frame time. Default: no limit."""
    overrule: Annotated[list[FindingName], BeforeValidator(_ensure_list)] = []
    """Diagnosis findings to accept."""
    accept_estimate: bool = False
    """Accept the emulator's verdict where no simulator can run the file."""
    simulate_all: bool = False
    """Run toolkit 1.x's slow simulator on every image, not only on enough."""


class Publish(ConfigSection):
    include_images: bool = False
    """Allow images, labels and file names in `OUT/passed/` and CI results."""


class Config(ConfigSection):
    """A whole config, with absolute paths and its class and anchor files read. A URL `model` is a `str`."""

    name: str
    """Names the `.rknn` and the default output directory."""
    description: str | None = None
    """An optional sentence that every report shows."""
    model: Path | str
    """A model file, directory or https URL."""
    sha256: str | None = None
    """The model's digest. Required with a URL."""
    architecture: Path | str | None = None
    """Only for a weights-only file: `yolov3`, `yolov3-tiny`, a Keras JSON or a Darknet cfg."""
    activations: dict[str, str] = {}
    """The activation of each unrecognized Keras layer, by layer, function or class name."""
    targets: Annotated[list[TargetName], BeforeValidator(_ensure_list), Field(min_length=1)]
    """The chips to build for."""
    consumer: ConsumerName = DEFAULT_CONSUMER
    """The program that will load the `.rknn`."""
    head: HeadFormatName | None = None
    """The head format. Default: the model file's, else `yolov3`."""
    input: Input = Field(default_factory=Input)
    """Preprocessing."""
    anchors: Annotated[list[tuple[PositiveFloat, PositiveFloat]], Field(min_length=1)] | None = None
    """Width and height pairs in input pixels, or a file of them. Default: the model file's."""
    masks: list[Annotated[list[NonNegativeInt], Field(min_length=1)]] | None = None
    """Anchor indices of each head, coarsest first. Default: the model file's."""
    classes: Annotated[list[str], Field(min_length=1)] | None = None
    """All class names in order: a list, text file, `data.yaml` or `.data`. Default: the model file's."""
    keep_classes: Annotated[dict[str, NameList], Field(min_length=1)] | None = None
    """Classes to keep, in order; a mapping such as `{vehicle: [car, bus]}` merges them. Default: all."""
    calibration: Calibration = Field(default_factory=Calibration)
    """The calibration set."""
    quantize: Quantize = Field(default_factory=Quantize)
    """Quantization and compilation."""
    postprocess: Postprocess = Field(default_factory=Postprocess)
    """The decode settings that the board uses."""
    verify: Verify = Field(default_factory=Verify)
    """The verification set and its limits."""
    publish: Publish = Field(default_factory=Publish)
    """What a passed build may contain."""

    @field_validator("name")
    @classmethod
    def _validate_name(cls, name: str) -> str:
        if re.search(r"[/\\\x00-\x1f]", name) or name.startswith(".") or not 0 < len(name.encode()) <= 200:
            raise ValueError("is a file name, so it needs 1 to 200 bytes, no slash and no leading dot")
        return name

    @field_validator("model", mode="plain")
    @classmethod
    def _resolve_model(cls, value: Any, info: ValidationInfo) -> Path | str:
        if isinstance(value, str) and value.startswith("https://"):
            return value
        path = _resolve_config_path(value, info)
        if is_url(str(value)) and not os.path.exists(path):  # noqa: PTH110 (Path's raises on a long name)
            raise ValueError("should be a path or an https URL")
        return path

    @field_validator("sha256")
    @classmethod
    def _normalize_digest(cls, value: str | None) -> str | None:
        if value is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", value):
            raise ValueError("should be the 64 hexadecimal digits that sha256sum prints")
        return value and value.lower()

    @field_validator("architecture", mode="plain")
    @classmethod
    def _resolve_architecture(cls, value: Any, info: ValidationInfo) -> Path | str | None:
        return (
            value if value is None or value in STANDARD_ARCHITECTURES else _resolve_config_path(value, info)
        )

    @field_validator("classes", mode="before")
    @classmethod
    def _read_class_file(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, str) and value.isdecimal() and not _resolve_config_path(value, info).exists():
            raise ValueError("should be the names of the classes or a file of them, not their number")
        return read_class_names(_resolve_config_path(value, info)) if isinstance(value, str | Path) else value

    @field_validator("keep_classes", mode="before")
    @classmethod
    def _normalize_keep_classes(cls, value: Any) -> Any:
        if value is None or isinstance(value, dict):
            return value
        names = _ensure_list(value)
        if any(isinstance(name, dict | list) for name in names):
            raise ValueError("should be a list of names, or a mapping such as {vehicle: [car, bus]}")
        if duplicates := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"names {duplicates[0]!r} twice")
        return {name: [name] for name in names}

    @field_validator("anchors", mode="before")
    @classmethod
    def _read_anchor_file(cls, value: Any, info: ValidationInfo) -> Any:
        return read_anchors(_resolve_config_path(value, info)) if isinstance(value, str | Path) else value

    @model_validator(mode="after")
    def _check_consistency(self) -> Config:
        if isinstance(self.model, str) and self.sha256 is None:
            raise ValueError("sha256 is required when model is a URL")
        if self.verify.score_floor > min([self.postprocess.score, *self.postprocess.class_scores.values()]):
            raise ValueError("verify.score_floor should be no higher than postprocess.score or class_scores")
        return self
