"""The content of report.json, from which every other form of the report is made. Imports no NumPy."""

import html
from typing import Any, Literal

from converter.common.diagnostics import Diagnostic
from converter.common.text import escape_unprintable, format_names
from converter.config.schema import HeadFormatName
from converter.schemas.comparison import AccuracyChange, Disagreement
from converter.schemas.finding import Finding
from converter.schemas.manifest import EngineName, File, InputTensor
from converter.schemas.npu import BoardMeasurements, Npu
from converter.schemas.quantization_error import HeadError, LayerError
from converter.schemas.recipe import MixedPrecision
from converter.schemas.record import Record

MAX_NAMES = 100
"""Of the classes or layers that one sentence lists."""
_UNITS = {"count": "", "points": "", "percent": "%", "times": "x", "milliseconds": " ms"}
Unit = Literal["count", "points", "percent", "times", "milliseconds"]
_SKIPPED_TITLES = {
    "unseen_classes": "classes that the float model never found",
    "rare_classes": "classes with too few confident objects",
    "missed_classes": "labeled classes of which no label was found, which may be chance",
    "undecided_tests": "tests of the config that stayed undecided",
}


class Pair[T](Record):
    """One figure for each model. `int8` is the quantized one, also in a float16 build."""

    float: T
    int8: T


class Scores(Record):
    """Average precision in points, over classes or of one."""

    map50: float
    map50_95: float
    voc: float | None = None


class Check(Record):
    """One condition of the gate."""

    name: str
    title: str
    value: float
    limit: float
    bound: Literal["at most", "at least"]
    unit: Unit
    passed: bool | None
    """None where there was too little data, or where the check could not have failed."""
    advice: str | None = None
    """What to try next, where it failed or was skipped."""
    code: str | None = None
    """Identifies `advice`: why the check failed or was skipped."""
    values: dict[str, Any] = {}
    """The values in `advice`, by name."""

    @property
    def config_lines(self) -> list[str]:
        """The lines that `advice` recommends for the config."""
        return self.values.get("config_lines", [])

    @property
    def failed(self) -> bool:
        return self.passed is False

    @property
    def result(self) -> str:
        return {True: "ok", False: "FAILED", None: "skipped"}[self.passed]

    @property
    def formatted_value(self) -> str:
        """A skipped 0 is a dash. A failed value that rounds to its limit gets more digits."""
        if self.passed is None and not self.value:
            return "-"
        if self.unit == "count":
            return f"{self.value:,.0f}"
        digits = 4 if self.failed and round(self.value, 2) == self.limit else 2
        return f"{round(self.value, digits) + 0:.{digits}f}{_UNITS[self.unit]}"

    @property
    def formatted_limit(self) -> str:
        return f"{self.bound} {self.limit:g}{_UNITS[self.unit]}"

    @property
    def failure(self) -> str:
        return f"{self.title}: {self.formatted_value}, but must be {self.formatted_limit}."


class SkippedItems(Record):
    """Classes or diagnosis tests that the verdict does not cover."""

    name: Literal["unseen_classes", "rare_classes", "missed_classes", "undecided_tests"]
    items: list[str]

    @property
    def sentence(self) -> str:
        names = format_names(self.items, MAX_NAMES)
        return f"Skipped: {_SKIPPED_TITLES[self.name]} ({len(self.items)}): {names}."


class OperatingPoint(Record):
    """A class's precision and recall in percent, at IoU 0.5 and one threshold."""

    score: float
    precision: Pair[float | None]
    """None where a model has no box above the threshold."""
    recall: Pair[float]


class Group(Record):
    """The figures of one class or one object size."""

    name: str
    boxes: Pair[int]
    """Above the working threshold."""
    objects: Pair[int] | None = None
    """The same with each object counted once, as it is in the three counts below."""
    confident: Pair[int]
    lost_boxes: int
    new_boxes: int
    drift: float | None
    labels: int = 0
    ap: Pair[Scores] | None = None
    at_threshold: OperatingPoint | None = None
    at_best_f1: OperatingPoint | None = None
    """At the threshold that gives the quantized model the best F1, where there are labels enough."""

    @property
    def lost(self) -> float:
        return 100 * self.lost_boxes / max(self.confident.float, 1)

    @property
    def new(self) -> float:
        return 100 * self.new_boxes / max(self.confident.int8, 1)


class Curve(Record):
    """Precision in percent at recall 0, 1, ... 100."""

    class_name: str | None
    """None for the mean over classes."""
    iou: float
    precision: Pair[list[float]]


class EmulatorFigures(Record):
    """The emulator's estimate on all the images, where a slow simulator ran only some."""

    photos: int
    drift: float
    lost: float
    new: float
    map: Pair[Scores] | None


class Report(Record):
    """The verdict on one build for one chip, and the figures behind it."""

    format: Literal[1] = 1
    passed: bool
    name: str
    target: str
    engine: EngineName
    method: str
    head: HeadFormatName | None = None
    input: InputTensor | None = None
    model_files: list[File] = []
    """The source model's."""
    artifact_sha256: str | None = None
    drift: float
    lost: float
    new: float
    map: Pair[Scores] | None = None
    map_lost: float | None = None
    map_lost_interval: tuple[float, float] | None = None
    npu: Npu | None = None
    mixed_precision: MixedPrecision | None = None
    board: BoardMeasurements | None = None
    emulator: EmulatorFigures | None = None
    baseline: AccuracyChange | None = None
    photos: int
    labelled_photos: int = 0
    calibration_overlap: int = 0
    score: float
    class_scores: dict[str, float] = {}
    score_floor: float
    boxes: Pair[int]
    objects: int | None = None
    """The evidence: the float model's distinct objects, less those that a calibration image shows."""
    image_groups: dict[str, list[str]] = {}
    """The digests of the dark, bright and monochrome images. A group of none or of all is left out."""
    checks: list[Check]
    not_judged: list[SkippedItems] = []
    warnings: list[str] = []
    notes: list[str] = []
    diagnostics: list[Diagnostic] = []
    """`warnings` and `notes`, each with its code and values."""
    findings: list[Finding] = []
    classes: list[Group] = []
    sizes: list[Group] = []
    head_errors: list[HeadError] = []
    layer_errors: list[LayerError] = []
    disagreements: list[Disagreement] = []
    curves: list[Curve] = []

    @property
    def verdict(self) -> str:
        return ("PASSED" if self.passed else "FAILED") + " (ESTIMATE)" * (self.engine == "emulator")

    def __str__(self) -> str:
        accuracy = f", mAP50 {self.map.float.map50:.1f} to {self.map.int8.map50:.1f}" if self.map else ""
        return escape_unprintable(
            f"{self.verdict}: {self.name} for {self.target}, drift {self.drift:.1f}{accuracy}"
        )

    def __repr__(self) -> str:
        return f"<Report {self}>"

    def _repr_html_(self) -> str:
        """Render the verdict, the checks and what was skipped, for a notebook."""

        def render_elements(tag: str, *texts: str) -> str:
            return "".join(f"<{tag}>{html.escape(escape_unprintable(text))}</{tag}>" for text in texts)

        rows = [render_elements("th", "Check", "Value", "Limit", "Result", "Advice")] + [
            render_elements("td", c.title, c.formatted_value, c.formatted_limit, c.result, c.advice or "")
            for c in self.checks
        ]
        table = "".join(f"<tr>{row}</tr>" for row in rows)
        paragraphs = render_elements("p", *self.warnings, *(gap.sentence for gap in self.not_judged))
        return f"{render_elements('h3', str(self))}{paragraphs}<table>{table}</table>"
