"""The report as Markdown, short enough for a CI job's summary."""

import re

from converter.common.text import escape_unprintable
from converter.reporting import formatting, tables
from converter.reporting.headlines import format_headlines
from converter.schemas.report import Report

MAX_CLASSES = 100
MAX_LAYERS = 10


def render_markdown(report: Report) -> str:
    gate = [
        [check.title, check.result, check.formatted_value, check.formatted_limit] for check in report.checks
    ]
    blocks = [
        f"# {report.verdict}: {_escape_text(formatting.format_subject(report))}",
        *(f"> **{_escape_text(warning)}**" for warning in report.warnings),
        *(f"> {_escape_text(line)}" for line in formatting.format_skipped(report)),
        _escape_text(formatting.format_setting(report)) + ".",
        _render_table(tables.Table(["Check", "Result", "Value", "Limit"], gate, 2)),
        *(f"**{_escape_text(c.failure)}** {_escape_text(c.advice or '')}" for c in report.checks if c.failed),
        "\n".join(
            f"- {_escape_text(line)}"
            for line in [*formatting.format_identity(report), *format_headlines(report), *report.notes]
        ),
    ]
    if (scores_line := formatting.format_suggested_scores(report)) and len(report.classes) <= MAX_CLASSES:
        blocks += [
            f"For the best F1: {formatting.PASTE_INSTRUCTION}",
            f"    {escape_unprintable(scores_line)}",
        ]
    details = {
        "Diagnosis": tables.create_finding_table(report),
        "By class": tables.create_group_table(
            report, "Class", tables.list_present_classes(report), MAX_CLASSES
        ),
        "Thresholds": tables.create_threshold_table(report, MAX_CLASSES),
        "Against the baseline": tables.create_baseline_table(report.baseline, MAX_CLASSES),
        "By object size": tables.create_group_table(report, "Size", report.sizes, len(report.sizes)),
        "Error by head": tables.create_head_table(report),
        "Error by layer": tables.create_layer_table(report, MAX_LAYERS),
        "Costliest layers": tables.create_cost_table(report, MAX_LAYERS),
        "Time by layer on the board": tables.create_board_table(report, MAX_LAYERS),
    }
    blocks += [
        f"<details><summary>{title}</summary>\n\n{_render_table(table)}\n\n</details>"
        for title, table in details.items()
        if table.rows
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _escape_text(text: str) -> str:
    """Escape `text` so that it forms no markup, HTML, table cell, formula, emoji code or link."""
    entities = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
    special = r"[\\`*_\[\]|~$#@&<>]|:(?=\S)|(?<=www)\."
    return re.sub(special, lambda match: entities.get(match[0], "\\" + match[0]), escape_unprintable(text))


def _render_table(table: tables.Table) -> str:
    rule = ["---" if column < table.text_columns else "---:" for column in range(len(table.header))]
    rows = [table.header, rule, *([_escape_text(cell) for cell in row] for row in table.rows)]
    more = f"\n\n{table.left_off:,} more are in report.json." if table.left_off else ""
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) + more
