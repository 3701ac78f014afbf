import converter
from converter.cli import options
from converter.cli.console import handle_errors


def convert(config: options.Config, out: options.Out = None) -> None:
    """Export the source model as float ONNX, checked against the source."""
    with handle_errors():
        print(converter.convert(config, out))
