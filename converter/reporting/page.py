"""report.html: one file that needs no network and runs no script.

Every list on it is cut at a fixed length, which keeps it under 5 MB for any set and any model.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from converter.common.text import escape_unprintable
from converter.reporting import formatting, headlines, tables
from converter.reporting.gallery import create_gallery_image
from converter.schemas.npu import NpuLayer
from converter.schemas.report import Group, Report
from converter.verification.inputs import VerificationInputs

MAX_TABLE_CLASSES = 300
MAX_CHART_CLASSES = 12
MAX_TABLE_LAYERS = 8
MAX_COLUMNS = 400
_MAX_TEXT = 12_000


@dataclass(frozen=True)
class Bars:
    """Rows of a name and one value for each model, or of a name and one value."""

    title: str
    rows: list[tuple[str, list[float]]]
    top: float


@dataclass(frozen=True)
class Columns:
    """One column for each layer, in running order: its height, its tooltip and whether it stands out."""

    values: list[tuple[float, str, bool]]
    top: float


def load_template(name: str) -> jinja2.Template:
    """Load `name` from templates/, with every value escaped."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        short=tables.truncate_name, decimal=formatting.format_decimal, compact=_format_compact
    )
    environment.globals.update(words=formatting, headlines=headlines)
    return environment.get_template(name)


def render_page(report: Report, evidence: VerificationInputs | None) -> str:
    """Without `evidence`, the section of images is left out."""
    classes, scores_line = (
        tables.list_present_classes(report),
        formatting.format_suggested_scores(report) or "",
    )
    return load_template("page.html").render(
        report=report,
        threshold_table=tables.create_threshold_table(report, MAX_TABLE_CLASSES),
        # A truncated line would be no valid YAML.
        scores_line=scores_line if len(scores_line) <= _MAX_TEXT else "",
        points={group.name: group for group in report.classes if group.at_threshold},
        baseline_table=tables.create_baseline_table(report.baseline, MAX_CHART_CLASSES),
        board_table=tables.create_board_table(report, MAX_TABLE_LAYERS),
        quantized=formatting.get_quantized_name(report),
        findings=tables.create_finding_table(report),
        class_bars=_create_bars(report, classes[:MAX_CHART_CLASSES]),
        class_table=tables.create_group_table(report, "Class", classes, MAX_TABLE_CLASSES),
        size_bars=_create_bars(report, report.sizes),
        size_table=tables.create_group_table(report, "Size", report.sizes, len(report.sizes)),
        head_table=tables.create_head_table(report),
        layer_table=tables.create_layer_table(report, MAX_TABLE_LAYERS),
        error_columns=_create_error_columns(report),
        cost_columns=_create_cost_columns(report),
        cost_table=tables.create_cost_table(report, MAX_TABLE_LAYERS),
        images=[create_gallery_image(about, evidence) for about in report.disagreements]
        if evidence
        else None,
    )


def _as_text(value: Any) -> Any:
    return (
        escape_unprintable(value[:_MAX_TEXT])
        if isinstance(value, str) and not isinstance(value, Markup)
        else value
    )


def _format_compact(value: float) -> str:
    size, suffix = next(((s, x) for s, x in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if value >= s), (1, ""))
    return f"{value / size:.4g}{suffix}"


def _compute_axis_max(values: Sequence[float]) -> float:
    """Return a round number that is at least the maximum of `values`."""
    largest = max(values, default=0) or 1
    unit = 10 ** math.floor(math.log10(largest))
    return next(step * unit for step in (1, 2, 3, 4, 5, 6, 8, 10) if step * unit >= largest)


def _create_bars(report: Report, groups: Sequence[Group]) -> list[Bars]:
    if report.map:
        title = "AP50-95, points"
        pairs = [(g.name, [g.ap.float.map50_95, g.ap.int8.map50_95]) for g in groups if g.ap]
    else:
        title = "Boxes above the threshold"
        pairs = [(g.name, [g.boxes.float, g.boxes.int8]) for g in groups]
    drifts = [(g.name, [g.drift]) for g in groups if g.drift is not None]
    return [
        Bars(name, rows, _compute_axis_max([value for _, values in rows for value in values]))
        for name, rows in ((title, pairs), ("Drift, points (lower is better)", drifts))
        if rows
    ]


def _create_columns(values: list[tuple[float, str, bool]]) -> Columns:
    """Keep at most MAX_COLUMNS of `values`: the highlighted ones, then the tallest."""
    ranked = sorted(range(len(values)), key=lambda index: (not values[index][2], -values[index][0]))
    selected = [values[index] for index in sorted(ranked[:MAX_COLUMNS])]
    return Columns(selected, _compute_axis_max([value for value, _, _ in selected]))


def _create_error_columns(report: Report) -> Columns:
    return _create_columns(
        [
            (e.share, f"{tables.truncate_name(e.name)}: {e.share:.1f}%, {e.snr_db:.1f} dB", False)
            for e in report.layer_errors
        ]
    )


def _create_cost_columns(report: Report) -> Columns:
    def format_tooltip(layer: NpuLayer) -> str:
        cost = _format_compact(headlines.get_layer_cost(layer))
        return tables.truncate_name(f"{layer.name} ({layer.op}, {layer.dtype}, {layer.device}): {cost}", 120)

    layers = report.npu.layers if report.npu else []
    return _create_columns(
        [(headlines.get_layer_cost(e), format_tooltip(e), tables.is_slow(e, report)) for e in layers]
    )
