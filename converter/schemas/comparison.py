"""One build against an earlier one: the result of `compare` and of `verify.baseline`. Imports no NumPy."""

from typing import Literal

from pydantic import JsonValue

from converter.schemas.npu import Milliseconds
from converter.schemas.record import Record

RateName = Literal["recall", "precision", "objects"]


class Disagreement(Record):
    """An image on which two models differ."""

    photo: str
    index: int
    lost: int
    new: int
    moved: int


class Difference(Record):
    """One measure of both builds, in points."""

    old: float
    new: float
    interval: tuple[float, float] | None = None
    """The 95% interval of new minus old."""


class Accuracy(Record):
    """Both quantized models against the labels, in one class or over all that they share."""

    name: str
    labels: int
    map50: Difference
    map50_95: Difference

    @property
    def measures(self) -> dict[str, Difference]:
        return {"mAP50": self.map50, "mAP50-95": self.map50_95}


class RateChange(Record):
    """One rate of both models at their deployed thresholds, in percent."""

    measure: RateName
    """`objects` needs no labels: it is the share of the old model's confident objects that is retained."""
    class_name: str | None = None
    image_group: str | None = None
    """None for all images, as `class_name` is for all classes."""
    old: float
    new: float
    worse: bool | None
    """None where the images cannot show a loss, or chance may explain it."""

    @property
    def title(self) -> str:
        class_part = f" of {self.class_name[:100]}" if self.class_name else ""
        return self.measure + class_part + (f" in {self.image_group} images" if self.image_group else "")

    @property
    def description(self) -> str:
        return f"{self.title} {self.old:.1f}% to {self.new:.1f}%"


class AccuracyChange(Record):
    """Whether the new build is clearly less accurate than the old."""

    worse: bool | None
    """None where that could not be evaluated."""
    reason: str
    worse_in: list[str] = []
    """The measures and classes that are clearly worse."""
    same_photos: bool | None
    """None where an old directory does not show it."""
    paired: bool = False
    """Whether both were scored image by image. If not, the intervals are wider, and only estimates."""
    overall: Accuracy | None = None
    classes: list[Accuracy] = []
    rates: list[RateChange] = []
    """The overall rates, and those of the classes and image groups that are clearly worse."""
    notes: list[str] = []


class Agreement(Record):
    """The new quantized model's boxes against the old one's, on the images that they share."""

    photos: int
    drift: float | None
    lost: float
    new: float
    disagreements: list[Disagreement]


class Change(Record):
    """One setting in which the builds differ. None is a setting that a build lacks."""

    setting: str
    old: JsonValue
    new: JsonValue


class BuildSummary(Record):
    """The identity, verdict and cost of one build."""

    folder: str
    name: str
    target: str
    engine: str
    passed: bool
    photos: int
    drift: float
    cycles: int | None
    milliseconds: Milliseconds | None
    measured_milliseconds: float | None


class Comparison(Record):
    """Two builds side by side."""

    worse: bool
    """Whether the new one is clearly worse. `accuracy.worse` also says whether that could be evaluated."""
    old: BuildSummary
    new: BuildSummary
    changes: list[Change]
    accuracy: AccuracyChange
    agreement: Agreement | None

    def __repr__(self) -> str:
        return f"<Comparison of {self.new.name} with {self.old.name}: {self.accuracy.reason}>"

    __str__ = __repr__
