"""The `verify` command."""

from collections.abc import Sequence
from pathlib import Path

from converter.pipeline.context import ConfigLike, open_build_context
from converter.pipeline.multi_target import run_for_targets
from converter.pipeline.target_build import TargetBuild
from converter.pipeline.verify import (
    check_consumer_conflicts,
    check_engine,
    check_verifiable,
    ensure_verified,
    select_engine,
)
from converter.schemas.report import Report
from converter.targets import Target


def verify(
    config: ConfigLike,
    out: Path | str | None = None,
    targets: Sequence[str] = (),
    engine: str = "simulator",
    scheduler: str | None = None,
    device: str | None = None,
) -> dict[str, Report]:
    """Compare each target's quantized model with the float model, and return the reports."""

    def check_target(target: Target) -> None:
        check_engine(context, target, engine_spec, device)
        check_verifiable(context, target, engine_spec)

    def verify_target(build: TargetBuild) -> Report:
        check_consumer_conflicts(context, build, engine_spec)
        return ensure_verified(context, build, engine_spec, scheduler, device)

    engine_spec = select_engine(engine, scheduler, device)
    with open_build_context(config, out) as context:
        return run_for_targets(context, targets, check_target, verify_target)
