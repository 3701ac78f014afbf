"""The `build` command."""

import logging
from collections.abc import Sequence
from pathlib import Path

from converter.common.errors import SimulatorMismatchError
from converter.pipeline.context import ConfigLike, open_build_context
from converter.pipeline.multi_target import run_for_targets
from converter.pipeline.quantize import check_buildable, ensure_quantized, run_quantization
from converter.pipeline.target_build import TargetBuild, find_current_manifest
from converter.pipeline.verify import (
    check_consumer_conflicts,
    check_engine,
    check_verifiable,
    ensure_verified,
    select_engine,
)
from converter.schemas.report import Report
from converter.targets import Target

log = logging.getLogger(__name__)


def build(
    config: ConfigLike,
    out: Path | str | None = None,
    targets: Sequence[str] = (),
    engine: str = "simulator",
    scheduler: str | None = None,
    device: str | None = None,
) -> dict[str, Report]:
    """Convert, quantize and verify, and return the reports."""

    def check_target(target: Target) -> None:
        check_buildable(context, target)
        check_engine(context, target, engine_spec, device)

    def build_target(target_build: TargetBuild) -> Report:
        toolkit = context.get_toolkit(target_build.target)
        check_consumer_conflicts(context, target_build, engine_spec)
        if find_current_manifest(target_build, toolkit) is None:
            from converter.pipeline.preflight import check_evidence

            check_evidence(context, target_build.model)
        ensure_quantized(context.runner, target_build, toolkit)
        check_verifiable(context, target_build.target, engine_spec)
        try:
            return ensure_verified(context, target_build, engine_spec, scheduler, device)
        except SimulatorMismatchError:
            if scheduler:  # The workers would not reproduce a file built here either.
                raise
        # For example, a CI cache came from a runner with another kind of processor.
        log.info("%s: this simulator does not reproduce the stored build", target_build.target.name)
        run_quantization(context.runner, target_build, toolkit)
        return ensure_verified(context, target_build, engine_spec, scheduler, device)

    engine_spec = select_engine(engine, scheduler, device)
    with open_build_context(config, out) as context:
        return run_for_targets(context, targets, check_target, build_target)
