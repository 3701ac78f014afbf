"""The `quantize` command."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from converter.pipeline.context import ConfigLike, open_build_context
from converter.pipeline.multi_target import run_for_targets
from converter.pipeline.quantize import check_buildable, ensure_quantized
from converter.schemas.manifest import Manifest


def quantize(
    config: ConfigLike, out: Path | str | None = None, targets: Sequence[str] = ()
) -> dict[str, Manifest]:
    """Build one `.rknn` for each target, and return their manifests."""
    with open_build_context(config, out) as context:
        return run_for_targets(
            context,
            targets,
            partial(check_buildable, context),
            lambda build: ensure_quantized(context.runner, build, context.get_toolkit(build.target)),
            needs_verification=False,
        )
