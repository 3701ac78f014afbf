from pathlib import Path
from typing import Annotated

import typer  # noqa: TID251

import converter
from converter.cli import options
from converter.cli.console import handle_errors, print_json, print_lines


def compare(
    old: Annotated[
        Path, typer.Argument(metavar="OLD", help="The earlier build's target directory.", show_default=False)
    ],
    new: Annotated[
        Path, typer.Argument(metavar="NEW", help="The later build's target directory.", show_default=False)
    ],
    as_json: options.Json = False,
) -> None:
    """Set two builds side by side. Exit 1 if NEW is clearly worse."""
    with handle_errors(as_json):
        from converter.reporting.comparison import format_comparison

        comparison = converter.compare(old, new)
    if as_json:
        print_json(comparison)
    else:
        print_lines(*format_comparison(comparison))
    if comparison.worse:
        raise typer.Exit(1)
