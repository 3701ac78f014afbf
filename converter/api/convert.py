"""The `convert` command."""

import logging
from pathlib import Path

from converter.pipeline.context import ConfigLike, open_build_context
from converter.pipeline.convert import ensure_converted

log = logging.getLogger(__name__)


def convert(config: ConfigLike, out: Path | str | None = None) -> Path:
    """Export the source model as float ONNX, check it against the source, and return its path."""
    with open_build_context(config, out) as context:
        model = ensure_converted(context)
    parity = model.record.parity
    log.info("The heads match %s to %.1e (limit %.1e)", parity.reference, parity.max_error, parity.limit)
    return model.path
