"""Reading the table of layers that rknn-toolkit2 prints when it compiles, and when it times a board."""

import re
from itertools import pairwise, takewhile

from converter.schemas.npu import NpuLayer

_PREFIX = re.compile(r"^.*?RKNN: \[[\d:.]+\] ?")
_FIRST_HEADINGS = ["ID", "OpType", "DataType", "Target"]
_HEADING = re.compile(r"(?:(?:DDR|NPU|Total) )?\S+")
_CYCLES = ("Cycles(DDR/NPU/Total)", "Total Cycles", "TotalCycles")
_BYTES = "RW(KB)"


class LayerTableError(Exception):
    """The table is missing or has a figure that cannot be right. The text follows "Rockchip's toolkit"."""


def parse_table_rows(log: str) -> list[dict[str, str]]:
    """Return the rows of the last layer table in `log`, by heading, since columns differ by chip."""
    lines = [_PREFIX.sub("", line) for line in log.split("\n")]
    tops = [number for number, line in enumerate(lines) if line.split()[:4] == _FIRST_HEADINGS]
    if not tops:
        return []
    headings = list(_HEADING.finditer(lines[tops[-1]]))
    edges = list(pairwise([*(heading.start() for heading in headings), None]))
    return [
        {heading[0]: line[start:end].strip() for heading, (start, end) in zip(headings, edges, strict=True)}
        for line in takewhile(lambda line: not line.startswith("---"), lines[tops[-1] + 2 :])
        if line[:1].isdigit()
    ]


def read_layer_table(log: str) -> list[NpuLayer]:
    """Return the compiled layers, without the input and output operators."""
    rows = [row for row in parse_table_rows(log) if row["OpType"] not in ("InputOperator", "OutputOperator")]
    if not rows:
        raise LayerTableError("printed no layer table")
    return [
        NpuLayer(
            name=row["FullName"].partition(":")[2] or row["FullName"],
            op=row["OpType"],
            dtype=row["DataType"],
            device=row["Target"],
            cycles=int(_parse_number(row, next((name for name in _CYCLES if name in row), _CYCLES[0]))),
            bytes_moved=round(1024 * _parse_number(row, _BYTES)),
        )
        for row in rows
    ]


def _parse_number(row: dict[str, str], heading: str) -> float:
    """Return the cell's last number. An invalid one raises, since 0 would look like an improvement."""
    cell = row.get(heading, "")
    if not re.fullmatch(r"(\d+/)*\d+(\.\d+)?", cell):
        raise LayerTableError(f"printed {cell or 'nothing'} as the {heading} of {row['FullName']}")
    return float(cell.rpartition("/")[2])
