from typing import Annotated

import typer  # noqa: TID251

import converter
from converter.cli import options
from converter.cli.console import handle_errors, print_json, print_lines


def setup(
    toolkit_version: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="The rknn-toolkit2 release: 2.5.0 or 2.3.2.  [default: 2.5.0]"),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Create the environment of Rockchip's toolkit now, instead of on first use."""
    with handle_errors(as_json):
        environments = converter.setup(toolkit_version)
    if as_json:
        print_json(environments)
        return
    for name, environment in environments.items():
        print_lines(f"{name} {environment['version']}: {environment['python']}")
