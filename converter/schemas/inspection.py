"""What `inspect` returns. `--json` prints the same fields."""

from pathlib import Path

from converter.schemas.conversion import ModelFacts
from converter.schemas.label import Label
from converter.schemas.record import Record


class ModelInspection(ModelFacts):
    """What a source model's file says, and what running it costs."""

    file: Path
    parameters: int
    multiply_adds: int
    """For one frame of `counted_at_wh`."""
    counted_at_wh: tuple[int, int]
    """The file's own size, or a usual one where the file leaves it open."""
    operators: dict[str, int]
    """How many layers of each ONNX operator the converted model has."""
    npu_lacks: list[str]

    def __repr__(self) -> str:
        cost = f"{self.multiply_adds / 1e9:.3g} G multiply-adds"
        return f"<ModelInspection {self.file.name}: {self.format}, {cost}>"


class RknnInspection(Label):
    """What one of our `.rknn` files holds, by its stored text and by the manifest that has its digest."""

    file: Path
    ours: bool = True
    manifest: Path | None = None
    passed: bool | None = None
    """The manifest's verdict, or False if that pass was withdrawn; None where there is none."""
    withdrawn: bool = False
    """Whether the file passed, then failed, and was moved out of OUT/passed."""
    notes: list[str] = []

    def __repr__(self) -> str:
        return f"<RknnInspection {self.file.name}: {self.target or 'chip unknown'}, key {self.key[:12]}>"


class ForeignRknn(Record):
    """An `.rknn` with no sign of being ours. Its format is closed, so nothing more is known."""

    file: Path
    ours: bool = False
