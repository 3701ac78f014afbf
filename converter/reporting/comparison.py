"""Two builds side by side, as lines for a terminal or a log. Imports no NumPy."""

import json
from collections.abc import Iterator

from pydantic import JsonValue

from converter.reporting import tables
from converter.reporting.formatting import format_decimal
from converter.reporting.headlines import format_frame_time
from converter.schemas.comparison import Agreement, BuildSummary, Comparison

MAX_CLASSES = 20
_MAX_VALUE = 200
_VERDICTS = {True: "WORSE", False: "NOT WORSE", None: "NOT JUDGED"}


def format_comparison(comparison: Comparison) -> Iterator[str]:
    accuracy = comparison.accuracy
    yield f"{_VERDICTS[accuracy.worse]}. {accuracy.reason}"
    yield from accuracy.notes
    for side, build in (("Old", comparison.old), ("New", comparison.new)):
        yield from ("", f"{side}: {build.folder}", *(f"  {line}" for line in _format_summary(build)))

    yield from ("", "What changed:" if comparison.changes else "No recorded setting changed.")
    for change in comparison.changes:
        yield f"  {change.setting}: {_format_value(change.old)} -> {_format_value(change.new)}"

    table = tables.create_baseline_table(accuracy, MAX_CLASSES)
    if table.rows:
        yield from ("", "Accuracy of the quantized models, in points:", *_align_table(table))
        if table.left_off:
            yield f"  --json gives {table.left_off:,} more classes."
    yield ""
    if comparison.agreement:
        yield from _format_agreement(comparison.agreement)
    else:
        yield "The boxes cannot be compared: the builds share no recorded images and classes."


def _format_summary(build: BuildSummary) -> Iterator[str]:
    verdict = "passed" if build.passed else "FAILED its own gate"
    setting = f"on the {build.engine}, {build.photos:,} images, drift {build.drift:.2f}"
    yield f"{build.name} for {build.target}: {verdict} {setting}"
    costs = []
    if build.measured_milliseconds:
        costs.append(f"{build.measured_milliseconds:.1f} ms measured on a board")
    if build.milliseconds:
        costs.append(f"an estimated {format_frame_time(build.milliseconds)}")
    if build.cycles is not None:
        costs.append(f"{build.cycles:,} cycles")
    yield f"Frame time: {'; '.join(costs) or 'not recorded'}"


def _format_value(value: JsonValue) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_VALUE else text[:_MAX_VALUE] + "..."


def _align_table(table: tables.Table) -> Iterator[str]:
    rows = [table.header, *table.rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        yield "  ".join(["", name.ljust(first), *map(str.rjust, cells, widths, strict=True)])


def _format_agreement(agreement: Agreement) -> Iterator[str]:
    yield (
        f"Agreement of the new boxes with the old, on {agreement.photos:,} images: "
        f"drift {format_decimal(agreement.drift, 2)}; lost {agreement.lost:.2f}%; new {agreement.new:.2f}%."
    )
    if agreement.disagreements:
        yield "Images that differ most:"
    for image in agreement.disagreements:
        name = tables.truncate_name(image.photo)
        yield f"  {name}: {image.lost} lost, {image.new} new, {image.moved} moved"
