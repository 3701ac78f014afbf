from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer  # noqa: TID251

from converter.cli import options
from converter.cli.console import handle_errors, print_json, print_lines

if TYPE_CHECKING:
    from converter.schemas.inspection import ModelInspection, RknnInspection

_Rows = Iterator[tuple[str, str]]


def inspect(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A source model, or an .rknn file.")],
    architecture: Annotated[
        str | None, typer.Option(help="The Keras JSON or Darknet cfg, where the model needs one.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Show what a source model, or an .rknn file built by yolo2rknn, holds."""
    from converter.api.inspect import inspect as inspect_file
    from converter.schemas.inspection import ForeignRknn, ModelInspection

    with handle_errors(as_json):
        inspection = inspect_file(file, architecture)
    if as_json:
        print_json(inspection)
    elif isinstance(inspection, ForeignRknn):
        print_lines(f"{file} shows no sign of having been built by yolo2rknn, so nothing is known of it.")
    else:
        rows = (
            _format_model_rows(inspection)
            if isinstance(inspection, ModelInspection)
            else _format_rknn_rows(inspection)
        )
        for name, text in (*rows, *(("Note", note) for note in inspection.notes)):
            print_lines(f"{name:<14} {text}")


def _format_model_rows(model: ModelInspection) -> _Rows:
    size = "{}x{}".format(*model.counted_at_wh)
    yield "Format", model.format
    yield "Family", model.head or "not in the file: yolov3 or yolov5; `init --images` measures it"
    yield (
        "Input",
        f"{size if model.size_wh else 'any size'}, {'grey' if model.input_channels == 1 else 'colour'}",
    )
    for index, (stride, channels) in enumerate(zip(model.strides, model.channels, strict=True)):
        anchors = [model.anchors[i] for i in model.masks[index]] if model.anchors and model.masks else []
        yield (
            f"Stride {stride}",
            f"{channels} channels" + (f", {_format_anchors(anchors)}" if anchors else ""),
        )
    yield "Classes", _format_classes(model.class_count, model.classes)
    yield "Parameters", f"{model.parameters:,}"
    yield "Multiply-adds", f"{model.multiply_adds / 1e9:.3g} G at {size}"
    yield "Operators", ", ".join(f"{count} {op}" for op, count in model.operators.items())
    for lack in model.npu_lacks or ["nothing, by Rockchip's lists; `quantize` reports any layer on the CPU"]:
        yield "NPU lacks", lack


def _format_rknn_rows(rknn: RknnInspection) -> _Rows:
    yield "Built by", "yolo2rknn" + (f", as {rknn.name}" if rknn.name else "")
    yield "Build key", rknn.key
    if rknn.target and rknn.size_wh:
        yield "Chip", rknn.target
        yield "Family", str(rknn.head)
        yield "Input", "{}x{}".format(*rknn.size_wh) + f" {rknn.color}, {rknn.resize}, padded with {rknn.pad}"
        for index, stride in enumerate(rknn.strides or []):
            yield (
                f"Stride {stride}",
                _format_anchors(rknn.anchors[index]) if rknn.anchors else "no anchors stored",
            )
        yield "Classes", _format_classes(rknn.class_count, rknn.classes)
    if rknn.manifest:
        yield "Manifest", str(rknn.manifest)
        verdict = {True: "passed", False: "FAILED", None: "not verified"}[rknn.passed]
        yield "Verdict", verdict + (", pass withdrawn" if rknn.withdrawn else "")


def _format_anchors(anchors: Sequence[tuple[float, float]]) -> str:
    return "anchors " + " ".join(f"{width:g}x{height:g}" for width, height in anchors)


def _format_classes(count: int | None, names: list[str] | None) -> str:
    if not names:
        return f"{count}; their names are not in the file" if count else "not in the file"
    count = count or len(names)
    return f"{count}: {', '.join(names)}" + (f" and {count - len(names)} more" if count > len(names) else "")
