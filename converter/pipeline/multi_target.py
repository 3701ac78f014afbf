"""Running a command for several targets, with all quick checks before any slow stage."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from converter.common.errors import Yolo2RknnError
from converter.pipeline.context import BuildContext
from converter.pipeline.convert import ensure_converted, find_current_conversion
from converter.pipeline.quantize import plan_build
from converter.pipeline.target_build import TargetBuild, find_current_manifest
from converter.storage.passed import reconcile_passed_build
from converter.targets import Target, find_target

log = logging.getLogger(__name__)


def run_for_targets[T](
    context: BuildContext,
    names: Sequence[str],
    check_target: Callable[[Target], None],
    run_build: Callable[[TargetBuild], T],
    needs_verification: bool = True,
) -> dict[str, T]:
    """Try every target in `names`, by default the config's, and then raise the most severe error."""
    names = [names] if isinstance(names, str) else names or context.config.targets
    targets = list({target.name: target for target in map(find_target, names)}.values())
    results: dict[str, T] = {}
    errors: list[Yolo2RknnError] = []

    @contextmanager
    def collect_error(target: Target | None = None) -> Iterator[None]:
        try:
            yield
        except Yolo2RknnError as error:
            if target and len(targets) > 1 and target.name not in error.cause:
                error.cause = f"{target.name}: {error.cause}"
            errors.append(error)

    def check_inputs() -> None:
        context.images.check_readable(context.images.calibration)
        if needs_verification:
            context.labels  # noqa: B018 (raises if the label files are missing)
            context.images.check_readable(context.images.verification)

    checked_targets, builds = [], []
    for target in targets:
        with collect_error(target):
            reconcile_passed_build(context.workspace, target.name)
            check_target(target)
            checked_targets.append(target)
    with collect_error():
        if checked_targets:
            if find_current_conversion(context) is None:
                check_inputs()
            model = ensure_converted(context)
            context.images.calibration  # noqa: B018 (its error is raised once, not for each target)
        for target in checked_targets:
            with collect_error(target):
                builds.append(plan_build(context, model, target))
        if not all(map(find_current_manifest, builds)):
            check_inputs()
            if needs_verification:
                context.labels.load_labels(model.detector)
        for build in builds:
            with collect_error(build.target):
                results[build.target.name] = run_build(build)
    if not errors:
        return results
    *other_errors, most_severe_error = sorted(errors, key=lambda error: error.exit_status)
    for error in other_errors:
        log.error("%s", error)
    most_severe_error.finished = results
    raise most_severe_error
