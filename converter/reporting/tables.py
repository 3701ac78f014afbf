"""The tables that the page and the Markdown summary share, as plain text cells."""

from collections.abc import Sequence
from dataclasses import dataclass

from converter.reporting import formatting
from converter.reporting.formatting import NONE, format_decimal
from converter.reporting.headlines import get_layer_cost
from converter.schemas.comparison import Accuracy, AccuracyChange, Difference
from converter.schemas.npu import NpuLayer
from converter.schemas.report import Group, Report
from converter.targets.methods import METHODS

_MAX_NAME = 80
_FEW_LABELS = 10


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """The columns after these hold numbers."""
    left_off: int = 0


def truncate_name(name: str, max_length: int = _MAX_NAME) -> str:
    """Truncate `name` at the start, since paths and layer names differ at the end."""
    return name if len(name) <= max_length else "\N{HORIZONTAL ELLIPSIS}" + name[1 - max_length :]


def list_present_classes(report: Report) -> list[Group]:
    """Return the classes that have a box or a label, the most frequent first."""
    present = [group for group in report.classes if group.labels or group.boxes.float or group.boxes.int8]
    return sorted(present, key=lambda group: (-group.labels, -group.boxes.float))


def create_group_table(report: Report, title: str, groups: Sequence[Group], max_count: int) -> Table:
    name = formatting.get_quantized_name(report)
    measures = {"map50": "AP50", "map50_95": "AP50-95", "voc": "VOC AP"}
    selected = [key for key in measures if any(g.ap and getattr(g.ap.float, key) is not None for g in groups)]
    header = [title, "Float boxes", f"{name} boxes", "Lost", "New", "Drift"]
    header += ["Labels"] * bool(selected) + [
        f"{measures[key]} {model}" for key in selected for model in ("float", name)
    ]
    rows = []
    for group in groups[:max_count]:
        counts = group.boxes.float, group.boxes.int8, group.lost_boxes, group.new_boxes
        models = (group.ap.float, group.ap.int8) if group.ap else (None, None)
        rows.append(
            [truncate_name(group.name), *(f"{count:,}" for count in counts), format_decimal(group.drift)]
            + [f"{group.labels:,}"] * bool(selected)
            + [format_decimal(getattr(model, key, None)) for key in selected for model in models]
        )
    return Table(header, rows, left_off=len(groups) - len(rows))


def create_head_table(report: Report) -> Table:
    rows = [
        [
            f"Stride {head.stride}",
            format_decimal(head.mean_error, 3),
            format_decimal(head.max_error, 3),
            format_decimal(head.cosine, 4),
        ]
        for head in report.head_errors
    ]
    return Table(["Head", "Mean logit error", "Largest logit error", "Cosine"], rows)


def create_layer_table(report: Report, max_count: int) -> Table:
    worst = sorted(report.layer_errors, key=lambda layer: -layer.share)[:max_count]
    rows = [
        [truncate_name(e.name), truncate_name(e.op), f"{format_decimal(e.share)}%", format_decimal(e.snr_db)]
        for e in worst
    ]
    return Table(
        ["Layer", "Operator", "Share of error", "SNR, dB"], rows, 2, len(report.layer_errors) - len(rows)
    )


def create_finding_table(report: Report) -> Table:
    rows = [
        [
            f.name,
            f.verdict + ", overruled" * (f.verdict == "wrong" and f.overruled),
            f.evidence,
            f.fix or NONE,
        ]
        for f in report.findings
    ]
    return Table(["Test", "Verdict", "Evidence", "Change"], rows, 4)


def is_slow(layer: NpuLayer, report: Report) -> bool:
    """Return whether `layer` runs on the CPU, or in more than 8 bits in an 8-bit build."""
    return layer.device.upper() == "CPU" or (
        not METHODS[report.method].is_float16 and not layer.dtype.endswith("8")
    )


def create_cost_table(report: Report, max_count: int) -> Table:
    """List the slow layers, then the costliest."""
    layers = report.npu.layers if report.npu else []
    total = sum(map(get_layer_cost, layers)) or 1
    worst = sorted(layers, key=lambda layer: (not is_slow(layer, report), -get_layer_cost(layer)))[:max_count]
    rows = [
        [
            *map(truncate_name, (e.name, e.op, e.dtype, e.device)),
            NONE if e.cycles is None else f"{e.cycles:,}",
            format_decimal(e.milliseconds, 2),
            f"{get_layer_cost(e) / total:.1%}",
        ]
        for e in worst
    ]
    header = ["Layer", "Operator", "Type", "Runs on", "Cycles", "About, ms", "Share"]
    return Table(header, rows, 4, len(layers) - len(rows))


def create_board_table(report: Report, max_count: int) -> Table:
    layers = report.board.layers if report.board else []
    worst = sorted(layers, key=lambda layer: -layer.milliseconds)[:max_count]
    rows = [
        [truncate_name(layer.name), truncate_name(layer.op), format_decimal(layer.milliseconds, 2)]
        for layer in worst
    ]
    return Table(["Layer", "Operator", "Measured, ms"], rows, 2, len(layers) - len(rows))


def create_threshold_table(report: Report, max_count: int) -> Table:
    """List precision and recall in percent, at each class's threshold and at its best F1."""
    name = formatting.get_quantized_name(report)
    points = [(g, g.at_threshold, g.at_best_f1) for g in list_present_classes(report) if g.at_threshold]
    rows = [
        [
            truncate_name(group.name),
            f"{group.labels:,}",
            f"{now.score:g}",
            *map(
                format_decimal, (now.precision.float, now.precision.int8, now.recall.float, now.recall.int8)
            ),
            *(
                [f"{best.score:g}", format_decimal(best.precision.int8), format_decimal(best.recall.int8)]
                if best
                else [NONE] * 3
            ),
        ]
        for group, now, best in points[:max_count]
    ]
    header = [
        "Class",
        "Labels",
        "Threshold",
        "Precision float",
        f"Precision {name}",
        "Recall float",
        f"Recall {name}",
    ]
    return Table([*header, "Best F1 at", "Precision there", "Recall there"], rows, 1, len(points) - len(rows))


def create_baseline_table(change: AccuracyChange | None, max_count: int) -> Table:
    """List all classes pooled, then each by the upper bound of its AP50 change. Rare classes come last."""

    def format_cells(measure: Difference) -> list[str]:
        ends = f"{measure.interval[0]:+.1f} to {measure.interval[1]:+.1f}" if measure.interval else NONE
        return [
            format_decimal(measure.old),
            format_decimal(measure.new),
            f"{measure.new - measure.old:+.1f}",
            ends,
        ]

    def get_sort_key(accuracy: Accuracy) -> tuple[bool, float]:
        return accuracy.labels < _FEW_LABELS, accuracy.map50.interval[
            1
        ] if accuracy.map50.interval else accuracy.map50.new - accuracy.map50.old

    classes = sorted(change.classes, key=get_sort_key) if change else []
    selected = [change.overall, *classes[:max_count]] if change and change.overall else []
    rows = [
        [
            truncate_name(accuracy.name),
            f"{accuracy.labels:,}",
            *format_cells(accuracy.map50),
            *format_cells(accuracy.map50_95),
        ]
        for accuracy in selected
    ]
    header = ["Class", "Labels"]
    for name in ("AP50", "AP50-95"):
        header += [f"{name} old", "new", "change", "95% interval"]
    return Table(header, rows, left_off=max(len(classes) - max_count, 0))
