from pathlib import Path
from typing import Annotated

import typer  # noqa: TID251

import converter
from converter.cli import options
from converter.cli.console import handle_errors, print_json, print_lines


def detect(
    config: options.Config,
    images: Annotated[
        list[Path], typer.Argument(metavar="IMAGE...", help="Images, videos, or directories of them.")
    ],
    out: options.Out = None,
    engine: Annotated[
        options.DetectionEngine,
        typer.Option(help="The float model, or the quantized one on Rockchip's simulator or our emulator."),
    ] = "float",
    target: Annotated[
        str | None, typer.Option(help="The chip whose quantized model runs.  [default: the config's first]")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Print a model's detections, and draw them into OUT/detect."""
    from converter.schemas.detected import DetectedVideo, count_by_class

    with handle_errors(as_json):
        results = converter.detect(config, images, out, engine, target)
    if as_json:
        print_json(results)
        return
    for result in results:
        if isinstance(result, DetectedVideo):
            summary = f"{len(result.detections)} found in {len(result.frames)} frames"
            lines = [
                f"{f.frame:>6} {f.seconds:8.2f} s  {count_by_class(f.detections)}"
                for f in result.frames
                if f.detections
            ]
        else:
            summary = f"{len(result.detections)} found"
            lines = [
                f"{box.class_name:<16} {box.score:.2f}  " + " ".join(f"{value:.0f}" for value in box.xyxy)
                for box in result.detections
            ]
        print_lines(f"{result.image}: {summary}, drawn in {result.drawing}", *(f"  {line}" for line in lines))
