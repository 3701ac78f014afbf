from pathlib import Path
from typing import Annotated

import typer  # noqa: TID251

import converter
from converter.cli import options
from converter.cli.console import handle_errors


def init(
    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="The model's file or directory.", show_default=False)
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The config to write.  [default: NAME.yaml]")
    ] = None,
    target: options.Targets = None,
    images: Annotated[
        Path | None,
        typer.Option(help="Calibration images or a video; they also settle what the file leaves open."),
    ] = None,
    anchors: Annotated[Path | None, typer.Option(help="The anchor file used in training.")] = None,
    classes: Annotated[Path | None, typer.Option(help="The class names, one to a line.")] = None,
    architecture: Annotated[
        Path | None, typer.Option(help="For a weights-only file: its Keras JSON or Darknet cfg.")
    ] = None,
    size: Annotated[
        str | None, typer.Option(metavar="WxH", help="The input size.  [default: one that fits the images]")
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAMES", help="Classes to keep: person,dog. To merge: vehicle=car,bus. Repeats."
        ),
    ] = None,
) -> None:
    """Read a model and write its config."""
    with handle_errors():
        print(
            converter.init(
                model, output, target or (), images, anchors, classes, architecture, size, keep or ()
            )
        )
