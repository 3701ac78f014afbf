"""The content of manifest.json: all that a board program or an auditor needs. Light to import."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import model_validator

from converter.common.errors import InputError
from converter.config.schema import HeadFormatName, Weights
from converter.runtime.spec import Detector, Preprocessing, Resize
from converter.schemas.conversion import Parity
from converter.schemas.npu import Npu
from converter.schemas.recipe import MixedPrecision
from converter.schemas.record import Record, load_record
from converter.targets.methods import MethodName

MANIFEST = "manifest.json"

EngineName = str
"""A key of `backends.registry.ENGINES`."""


class File(Record):
    file: str
    sha256: str


class Artifact(File):
    bytes: int
    precompiled: bool = False


class Source(Record):
    format: str
    files: list[File]
    rebuilt: bool
    parity: Parity
    onnx_sha256: str
    notes: list[str]


class Photos(Record):
    count: int
    sha256: str
    """The digest of the images' digests, sorted, one per line."""

    @classmethod
    def of(cls, digests: Iterable[str]) -> Photos:
        lines = [f"{digest}\n" for digest in sorted(digests)]
        return cls(count=len(lines), sha256=hashlib.sha256("".join(lines).encode()).hexdigest())


class InputTensor(Record):
    dtype: Literal["uint8"] = "uint8"
    layout: Literal["NHWC"] = "NHWC"
    width: int
    height: int
    color: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resize: Resize
    pad: int

    @classmethod
    def of(cls, spec: Preprocessing) -> InputTensor:
        width, height = spec.size_wh
        return cls.model_validate(vars(spec) | {"width": width, "height": height})


class OutputTensor(Record):
    name: str
    role: str = "anchors"
    dtype: str
    layout: str
    channels: int
    rows: int
    columns: int
    stride: int
    anchors: list[tuple[float, float]]
    scale_xy: float
    scale: float | None
    zero_point: int | None


class Postprocess(Record):
    score: float
    class_scores: dict[str, float] = {}
    iou: float
    max_boxes: int
    objectness_only: bool
    score_floor: float

    @classmethod
    def of(cls, detector: Detector, score_floor: float) -> Postprocess:
        return cls.model_validate(vars(detector) | {"score_floor": score_floor})


class Quantization(Record):
    requested: MethodName
    method: MethodName
    dtype: str
    weights: Weights | None
    mixed_precision: MixedPrecision | None = None
    calibration: Photos
    head_ranges_confirmed: bool | None
    recipe: list[File]
    notes: list[str]


class Verdict(Record):
    """The gate's result for the build on one engine."""

    passed: bool
    engine: EngineName
    estimate: bool
    photos: Photos


class Manifest(Record):
    """One build for one chip. Fields with a default are missing in the manifests of release 0.1.0."""

    format: Literal[1] = 1
    name: str
    target: str
    verdict: Verdict | None = None
    """The effective one of `verdicts`."""
    verdicts: dict[EngineName, Verdict] = {}
    artifacts: list[Artifact]
    can_simulate: bool
    key: str
    """A digest of the build's inputs, without the versions in `tools`."""
    source: Source
    tools: dict[str, str]
    head: HeadFormatName = "yolov3"
    input: InputTensor
    outputs: list[OutputTensor]
    output_order: list[str] = []
    """The outputs' names in the order in which the file gives them; empty where that was not recorded."""
    classes: list[str]
    members: dict[str, list[str]] = {}
    """For each class that `keep_classes` merges or renames, the model's classes in it, in channel order."""
    postprocess: Postprocess
    quantization: Quantization
    npu: Npu | None

    @model_validator(mode="before")
    @classmethod
    def _fill_verdicts(cls, stored: Any) -> Any:
        """Release 0.1.0 stored only the effective verdict."""
        verdict = stored.get("verdict") if isinstance(stored, dict) and "verdicts" not in stored else None
        if isinstance(verdict, dict):
            return stored | {"verdicts": {verdict.get("engine"): verdict}}
        return stored

    @property
    def passed(self) -> bool:
        return self.verdict is not None and self.verdict.passed

    @classmethod
    def load(cls, directory: Path) -> Manifest | None:
        """Return None if it is missing. Raise InputError if it is corrupt or has a later format."""
        return load_record(directory / MANIFEST, cls) if (directory / MANIFEST).is_file() else None

    @classmethod
    def load_if_valid(cls, directory: Path) -> Manifest | None:
        with suppress(InputError):
            return cls.load(directory)
        return None

    def save(self, directory: Path) -> None:
        self.write_json(directory / MANIFEST)
