"""A sweep as a table, as sentences, and as a page with its plot."""

import math
from dataclasses import dataclass

from converter.reporting.formatting import PASTE_INSTRUCTION
from converter.reporting.page import load_template
from converter.schemas.sweep import Sweep, SweptSize

_SERIES = {"map50_95": "All objects", "small": "Small", "medium": "Medium", "large": "Large"}
_TICKS = 5


@dataclass(frozen=True)
class Axis:
    """From 0 to a round number."""

    title: str
    step: float

    @classmethod
    def from_maximum(cls, title: str, highest: float) -> Axis:
        min_step = (highest or 1) / _TICKS
        power = 10 ** math.floor(math.log10(min_step))
        return cls(title, next(n * power for n in (1, 1.5, 2, 3, 4, 5, 6, 8, 10) if n * power >= min_step))

    @property
    def ticks(self) -> list[float]:
        return [self.step * tick for tick in range(_TICKS + 1)]

    def to_fraction(self, value: float) -> float:
        return value / self.ticks[-1]


def format_sweep_table(sweep: Sweep) -> list[list[str]]:
    """Return the header, then a row for each size."""
    overall = ["mAP50-95", "mAP50"] if sweep.reference == "labels" else ["Agreement", "at IoU 0.5"]
    rows = [["Size", "ms", "Range", "FPS", *overall, "Small", "Medium", "Large"]]
    for size in sweep.sizes:
        time, points = size.milliseconds, size.accuracy.model_dump().values()
        speed = ["-"] * 3
        if time:
            fps = f"{1000 / time.estimate:.0f}" if time.estimate else "-"
            speed = [f"{time.estimate:.2f}", f"{time.low:.2f}-{time.high:.2f}", fps]
        rows.append(
            [_format_size(size), *speed, *("-" if value is None else f"{value:.1f}" for value in points)]
        )
    return rows


def format_sweep_notes(sweep: Sweep) -> list[str]:
    """Return the sentences that define the accuracy and the times."""
    largest = sweep.sizes[-1]
    against = "the labels" if sweep.reference == "labels" else f"its own boxes at {_format_size(largest)}"
    time = f"There is no estimate of frame time for the {sweep.target}."
    if largest.milliseconds:
        precision = "float16" if sweep.float16 else "8 bits"
        time = f"Times are for the {sweep.target}'s NPU alone, in {precision}. {largest.milliseconds.basis}"
    return [f"Accuracy is the float model's mAP against {against}, on {sweep.photos} images.", time]


def describe_choice(sweep: Sweep) -> str | None:
    """Describe which size reaches `sweep.fps`; return None if no frame rate was requested."""
    if sweep.fps is None:
        return None
    goal, budget_ms = f"{sweep.fps:g} FPS", 1000 / sweep.fps
    if sweep.max_frame_time_ms and sweep.max_frame_time_ms < budget_ms:
        budget_ms = sweep.max_frame_time_ms
        goal += f" and meet verify.max_frame_time_ms ({budget_ms:g})"
    if sweep.choice is None or sweep.choice.milliseconds is None:
        return (
            f"No size tried is estimated to reach {goal}. Try smaller ones with --size, or a smaller model."
        )
    sentences = [
        f"{_format_size(sweep.choice)} is the most accurate size estimated to reach {goal}"
        + (
            ", though not at the slow end of its range."
            if sweep.choice.milliseconds.high > budget_ms
            else "."
        )
    ]
    if sweep.size_limit:
        sentences.append(
            f"The search ended within the budget, at its limit of {sweep.size_limit} pixels a side."
        )
    if sweep.reference == "largest":
        sentences.append(
            "Without verify.labels, the largest size is the reference, which favours large sizes."
        )
    return " ".join([*sentences, PASTE_INSTRUCTION])


def format_config_lines(sweep: Sweep) -> list[str]:
    """Return the lines that set the chosen size. The other keys of the `input` section stay."""
    choice = sweep.choice
    return [f"input.width: {choice.width}", f"input.height: {choice.height}"] if choice else []


def render_sweep(sweep: Sweep) -> str:
    """Render a page that needs no network and runs no script. Without frame times, plot by pixel count."""
    times = [size.milliseconds.estimate for size in sweep.sizes if size.milliseconds]
    costs = times or [size.width * size.height / 1000 for size in sweep.sizes]
    ordered = sorted(zip(costs, sweep.sizes, strict=True), key=lambda pair: pair[0])
    series = {
        title: [
            (cost, points, _format_size(size))
            for cost, size in ordered
            if (points := getattr(size.accuracy, key)) is not None
        ]
        for key, title in _SERIES.items()
    }
    highest = max(points for line in series.values() for _, points, _ in line)
    return load_template("sweep.html").render(
        sweep=sweep,
        rows=format_sweep_table(sweep),
        notes=format_sweep_notes(sweep),
        answer=describe_choice(sweep),
        config_lines=format_config_lines(sweep),
        series=series,
        x=Axis.from_maximum(
            "Estimated frame time, ms" if times else "Input, thousands of pixels", max(costs)
        ),
        y=Axis.from_maximum(
            "mAP50-95" if sweep.reference == "labels" else "Agreement with the largest size", highest
        ),
    )


def _format_size(size: SweptSize) -> str:
    return f"{size.width}x{size.height}"
