from typing import Annotated

import typer  # noqa: TID251

from converter.cli import options
from converter.cli.console import handle_errors, print_json, print_lines


def sweep(
    config: options.Config,
    size: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WxH", help="An input size to try. Repeats.  [default: some that suit the images]"
        ),
    ] = None,
    fps: Annotated[float | None, typer.Option(help="Name the most accurate size that is this fast.")] = None,
    target: Annotated[
        str | None, typer.Option(help="The chip to estimate for.  [default: the config's first]")
    ] = None,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """Compare input sizes: float accuracy against estimated frame time."""
    from converter.api import sweep as command

    with handle_errors(as_json):
        result = command.sweep(config, out, size or (), fps, target)
    if as_json:
        print_json(result)
        return
    from converter.reporting.sweep import (
        describe_choice,
        format_config_lines,
        format_sweep_notes,
        format_sweep_table,
    )

    rows = format_sweep_table(result)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.rjust, row, widths, strict=True)) for row in rows]
    plot = f"Plot: {out or f'artifacts/{result.name}'}/{command.SWEEP_DIRECTORY}/{command.SWEEP_PAGE}"
    print_lines(
        *filter(
            None,
            [
                *lines,
                *format_sweep_notes(result),
                describe_choice(result),
                *format_config_lines(result),
                plot,
            ],
        )
    )
