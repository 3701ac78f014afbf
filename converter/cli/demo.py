import converter
from converter.cli import options
from converter.cli.console import run_verification


def demo(
    out: options.Out = None,
    target: options.Targets = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Build the synthetic model and images that ship with the package."""
    run_verification(lambda: converter.demo(out, target or ()), out, verbose, as_json)
