"""`yolo2rknn-ci`: the whole of a CI job as one command."""

from pathlib import Path
from typing import Annotated

import typer  # noqa: TID251

from converter.cli import options
from converter.cli.console import configure_streams, handle_errors, print_lines

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


@app.command()
def ci(
    config: options.Config,
    out: Annotated[Path, typer.Option(help="The directory to cache; private data is removed from it.")],
    results: Annotated[
        Path, typer.Option(help="A new directory, which gets ship/, reports/ and summary.md.")
    ],
    targets: Annotated[
        str,
        typer.Argument(metavar="[TARGETS]", help="Separated by spaces or commas. Default: the config's."),
    ] = "",
) -> None:
    """Build a config for each target, write a summary, and collect what passed in this run.

    The exit status is the highest of the targets'.
    """
    status = 0
    with handle_errors():
        from converter.api.ci import run_ci_job
        from converter.reporting.terminal import print_report

        for outcome in run_ci_job(config, targets.replace(",", " ").split(), out, results):
            if outcome.report:
                print_report(outcome.report, verbose=True)
                print_lines(f"Report: {results}/reports/{outcome.target}/report.html")
            status = max(status, outcome.status)
    raise typer.Exit(status)


def main() -> None:
    configure_streams()
    app(prog_name="yolo2rknn-ci")
