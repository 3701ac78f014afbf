"""The command line: each file parses, calls one function and prints."""

import typer  # noqa: TID251

from converter.cli import (
    build,
    compare,
    convert,
    demo,
    detect,
    diagnose,
    init,
    inspect,
    quantize,
    setup,
    sweep,
    verify,
)
from converter.cli.console import configure_streams
from converter.common.version import __version__

app = typer.Typer(
    help="Put a YOLO detector on a Rockchip NPU.",
    epilog="Exit status: 0 passed, 1 a check failed, 2 the input is wrong, 3 a tool or the machine failed.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    init.init,
    build.build,
    convert.convert,
    quantize.quantize,
    verify.verify,
    diagnose.diagnose,
    detect.detect,
    sweep.sweep,
    compare.compare,
    inspect.inspect,
    demo.demo,
    setup.setup,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"yolo2rknn {__version__}")
        raise typer.Exit


@app.callback()
def _parse_options(
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Print the version."),
) -> None:
    pass


def main() -> None:
    configure_streams()
    app(prog_name="yolo2rknn")
