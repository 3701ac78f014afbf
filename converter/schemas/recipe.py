"""What quantization is asked for, and the recipe that it gives: float weights and a range for each tensor."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import model_validator

from converter.config.schema import Weights
from converter.schemas.quantization_error import LayerError
from converter.schemas.record import Record
from converter.targets.methods import METHODS, CalibrationName, MethodName, QuantizationMethod
from converter.targets.profiles import IntegerFormat

Precision = Literal["int8", "uint8", "float16"]
Ranges = dict[str, tuple[float, float]]
"""The lowest and highest value that each tensor can hold, by its name."""

MODEL = "model.onnx"
SETTINGS = "recipe.json"
PROBES = "probes.npz"
MMSE_IMAGES_FILE = "photos.npz"
"""Only for toolkit2's mmse, which cannot be rebuilt from ranges."""

MIXED_PRECISION_TRIGGER, MIXED_PRECISION_TARGET = 0.7, 0.45
"""Shares of the gate's limit on drift. Above the first, layers go to float16 until it is under the second."""


class QuantizationRequest(Record):
    """All the settings that a recipe depends on."""

    calibration: CalibrationName
    number_format: IntegerFormat
    weights: Weights
    score_floor: float
    max_slowdown: float = 0
    """Percent of the frame time that may go to 16-bit layers; 0 also where the chip has none."""
    max_drift: float = 0
    """The gate's limit, which tells whether 8 bits will do. It counts only with a `max_slowdown`."""


class MixedPrecision(Record):
    """The layers of an 8-bit model that run in float16 on purpose."""

    layers: list[str]
    slowdown: float
    """Their estimated cost, in percent of the all 8-bit frame time."""


class HoldoutResult(Record):
    """The values that decided whether `tuned` tried float16 layers."""

    drift: float
    """The emulated drift of the best 8-bit model on the holdout images."""
    max_drift: float

    @property
    def is_near_limit(self) -> bool:
        return self.drift > MIXED_PRECISION_TRIGGER * self.max_drift

    def is_valid_for(self, max_drift: float) -> bool:
        """Whether tuning for this limit would give the same recipe."""
        other = HoldoutResult(drift=self.drift, max_drift=max_drift)
        return other == self or not (self.is_near_limit or other.is_near_limit)


class Recipe(Record):
    """A toolkit's input, together with the ONNX file beside it. It defines the quantized model."""

    format: Literal[2] = 2
    precision: Precision
    calibration: CalibrationName | None = None
    """What made the ranges: `normal` also where that beat `tuned`. None in float16, which has no ranges."""
    weights: Weights | None = None
    ranges: Ranges = {}
    mixed_precision: MixedPrecision | None = None
    holdout: HoldoutResult | None = None
    layer_errors: list[LayerError] = []
    notes: list[str] = []

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, stored: Any) -> Any:
        """Format 1 stored float16 as a calibration method."""
        if not isinstance(stored, dict) or stored.get("format") != 1:
            return stored
        if stored["method"] == "float16":
            return stored | {"format": 2, "precision": "float16", "weights": None}
        return stored | {"format": 2, "precision": stored["number_format"], "calibration": stored["method"]}

    @property
    def method(self) -> MethodName:
        """The value of `quantize.method`."""
        return self.calibration or "float16"

    @property
    def method_spec(self) -> QuantizationMethod:
        return METHODS[self.method]

    @property
    def float16_layers(self) -> list[str]:
        """The layers of an 8-bit model that run in float16."""
        return self.mixed_precision.layers if self.mixed_precision else []

    @classmethod
    def load(cls, directory: Path) -> Self:
        return cls.model_validate_json((directory / SETTINGS).read_bytes())

    def save(self, directory: Path) -> None:
        (directory / SETTINGS).write_text(self.model_dump_json(indent=1), encoding="utf-8")


class CompiledRecipe(Recipe):
    """A recipe after compilation: `ranges` are those in the built file."""

    toolkit_ranges: Ranges = {}
    """The ranges last passed to the toolkit, by the toolkit's names."""
