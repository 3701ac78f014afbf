"""Reading the times that `eval_perf` prints. The manuals show that text, but not what the call returns."""

import re

from converter.backends.layer_table import parse_table_rows
from converter.schemas.npu import LayerTime

_FRAME = re.compile(r"(?:Average inference|Total|Per Frame) Time\(us\): *(\d+(?:\.\d+)?)")
_TOOLKIT1_LAYER = re.compile(r"^(\d+) +(\S+) +(?:([A-Z]\w*) +\d+ +)?(\d+) *$", re.MULTILINE)
"""An ID, a name, on a board also an operator and a UID, and microseconds."""


def parse_frame_milliseconds(text: str) -> float | None:
    """Return the frame time in `text`, or None if it has none."""
    return float(match[1]) / 1000 if (match := _FRAME.search(text)) else None


def parse_layer_times(text: str) -> list[LayerTime]:
    """Return the layer times from either toolkit's table in `text`, or an empty list."""
    _, heading, table = text.partition("Layer ID")
    if heading:  # The simulator names a layer only by its kernel, as in convolution.relu.pooling.layer2_2.
        return [
            LayerTime(name=name if op else f"layer {number}", op=op or name, milliseconds=int(time) / 1000)
            for number, name, op, time in _TOOLKIT1_LAYER.findall(table)
        ]
    return [
        LayerTime(name=row["FullName"].partition(":")[2], op=row["OpType"], milliseconds=int(time) / 1000)
        for row in parse_table_rows(text)
        if (time := row.get("Time(us)", "")).isdigit()
    ]
