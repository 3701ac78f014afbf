import converter
from converter.cli import options
from converter.cli.console import run_verification


def verify(
    config: options.Config,
    out: options.Out = None,
    target: options.Targets = None,
    engine: options.Engine = "simulator",
    scheduler: options.Scheduler = None,
    device: options.Device = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Compare the quantized model with the float model, and pass or fail the build."""
    run_verification(
        lambda: converter.verify(config, out, target or (), engine, scheduler, device), out, verbose, as_json
    )
