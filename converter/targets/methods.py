"""The table of quantization methods: one row for each value of `quantize.method`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal


@dataclass(frozen=True)
class QuantizationMethod:
    """How a method computes its ranges, and what that requires."""

    name: str
    toolkit_algorithm: str | None
    """The toolkit's `quantized_algorithm` option. None if the method has no ranges."""
    is_tuned: bool = False
    """Whether the tuner computes weights and ranges, which replace the toolkit's."""
    needs_toolkit: bool = False
    """Whether only a toolkit can compute the ranges, so that the emulator requires a build."""
    reports_final_ranges: bool = True
    """False if toolkit2 refines the ranges while it compiles, and does not report the result."""
    max_image_count: int = 100
    """The limit on calibration images, which bounds time and memory."""

    @property
    def is_float16(self) -> bool:
        return self.toolkit_algorithm is None

    @property
    def is_minmax(self) -> bool:
        """Whether each range is the tensor's minimum and maximum, which is the toolkits' default."""
        return not (self.is_float16 or self.is_tuned or self.needs_toolkit)


METHODS = {
    method.name: method
    for method in (
        QuantizationMethod("tuned", "normal", is_tuned=True),
        QuantizationMethod("normal", "normal"),
        QuantizationMethod("kl_divergence", "kl_divergence", needs_toolkit=True),
        QuantizationMethod(
            "mmse", "mmse", needs_toolkit=True, reports_final_ranges=False, max_image_count=20
        ),
        QuantizationMethod("float16", None),
    )
}

if TYPE_CHECKING:  # mypy cannot evaluate a computed Literal; pydantic validates against it.
    MethodName = str
    CalibrationName = str
else:
    MethodName = Literal[*METHODS]
    CalibrationName = Literal[*(name for name, method in METHODS.items() if not method.is_float16)]
