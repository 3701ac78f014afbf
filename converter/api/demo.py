"""The `demo` command."""

import logging
from collections.abc import Sequence
from pathlib import Path

from converter.api.build import build
from converter.schemas.report import Report

log = logging.getLogger(__name__)


def demo(out: Path | str | None = None, targets: Sequence[str] = ()) -> dict[str, Report]:
    """Build the synthetic demo that ships with the package."""
    log.info("The demo's model and images are synthetic")
    package = Path(__file__).parents[1]
    root = package / "bundled" if (package / "bundled").is_dir() else package.parent  # A wheel or a checkout.
    return build(root / "configs/demo.yaml", out, targets)
