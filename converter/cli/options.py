"""Arguments and options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer  # noqa: TID251

from converter.backends.registry import list_detection_engines, list_verification_engines

if TYPE_CHECKING:  # mypy cannot evaluate a computed Literal.
    from converter.schemas.manifest import EngineName

    VerificationEngine = EngineName
    DetectionEngine = str
else:
    VerificationEngine = Literal[*list_verification_engines()]
    DetectionEngine = Literal[*list_detection_engines()]

Config = Annotated[
    Path, typer.Argument(metavar="CONFIG", help="The YAML config; `init` writes one.", show_default=False)
]
Out = Annotated[Path | None, typer.Option("--out", help="The output directory.  [default: artifacts/NAME]")]
Targets = Annotated[
    list[str] | None,
    typer.Option("--target", help="A chip, such as rv1126b. Repeats, and overrides the config."),
]
Engine = Annotated[
    VerificationEngine,
    typer.Option(help="Rockchip's simulator, an estimate that needs no toolkit, or a connected board."),
]
Device = Annotated[
    str | None, typer.Option(metavar="ID", help="With --engine board: which board, if several are connected.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run the images on this Dask cluster.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the result, or the error, as JSON.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Print every check and note.")]
