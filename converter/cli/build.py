import converter
from converter.cli import options
from converter.cli.console import run_verification


def build(
    config: options.Config,
    out: options.Out = None,
    target: options.Targets = None,
    engine: options.Engine = "simulator",
    scheduler: options.Scheduler = None,
    device: options.Device = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Convert, quantize and verify."""
    run_verification(
        lambda: converter.build(config, out, target or (), engine, scheduler, device), out, verbose, as_json
    )
