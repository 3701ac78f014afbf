"""A CI job: build each target, and collect the summary, the reports and the passes in one directory."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from converter.api.build import build
from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError, ToolError, Yolo2RknnError, translate_system_errors
from converter.common.text import escape_unprintable
from converter.config import load_config
from converter.pipeline.context import open_build_context
from converter.pipeline.quantize import check_buildable
from converter.pipeline.verify import get_publish_options
from converter.reporting.redaction import redact_error
from converter.schemas.report import Report
from converter.storage.ci_cache import remove_private_data
from converter.storage.passed import PassedBuild
from converter.storage.publication import PublishOptions, collect_reports
from converter.storage.workspace import open_workspace
from converter.targets import find_target

log = logging.getLogger(__name__)

_STATUS_DESCRIPTIONS = (
    "passed",
    "a check failed",
    "the input is wrong",
    "a toolkit or the environment failed",
)
_RESULT_FILES = ("report.html", "report.json", "junit.xml")


@dataclass(frozen=True)
class Outcome:
    """How one target ended: with this run's report, an error, or both if it could not be shipped."""

    target: str
    report: Report | None = None
    error: Yolo2RknnError | None = None

    @property
    def status(self) -> int:
        if self.error:
            return self.error.exit_status
        return 0 if self.report and self.report.passed else 1


def run_ci_job(config: Path, targets: Sequence[str], out: Path, results: Path) -> Iterator[Outcome]:
    """Yield each target's outcome. Targets that cannot be built are reported before any slow stage.

    Empty `targets` selects the config's. However the job ends, `out` is left with only what may be cached.
    """
    if results.exists() and (not results.is_dir() or any(results.iterdir())):
        raise InputError(
            t"{results} is not empty, and an earlier run's files must not be shipped.",
            "Delete it, or name a new directory with --results.",
            ErrorCode.OUTPUT_CONFLICT,
        )
    results.mkdir(parents=True, exist_ok=True)
    try:
        yield from _run_targets(config, targets, out, results)
    finally:
        if out.is_dir():
            with translate_system_errors(), open_workspace(out) as workspace:
                remove_private_data(workspace)


def _run_targets(config: Path, targets: Sequence[str], out: Path, results: Path) -> Iterator[Outcome]:
    def record_outcome(outcome: Outcome) -> Outcome:
        _write_results(outcome, options, config, out, results)
        return outcome

    options = PublishOptions()
    try:
        settings = load_config(config)
    except Yolo2RknnError as error:
        yield record_outcome(Outcome("config", error=error))
        return
    options, buildable_targets = get_publish_options(settings), []
    for target in dict.fromkeys(name.lower() for name in targets or settings.targets):
        try:
            with open_build_context(config, out) as context:
                check_buildable(context, find_target(target))
            buildable_targets.append(target)
        except Yolo2RknnError as error:
            yield record_outcome(Outcome(target, error=error))
    for target in buildable_targets:
        yield record_outcome(_build_and_ship(config, target, out, results))


def _build_and_ship(config: Path, target: str, out: Path, results: Path) -> Outcome:
    """`out` may come from a cache, so its passed/ ships only if that is what passed just now."""
    report = None
    try:
        report = build(config, out, [target])[target]
        if report.passed:
            with translate_system_errors(), open_workspace(out) as workspace:
                passed_build = PassedBuild(workspace, report.name, target)
                if not passed_build.is_intact_with(report.artifact_sha256):
                    raise ToolError(
                        t"Nothing is shipped for {target}: {passed_build.path} is not the build that passed.",
                        "Let nothing else write to the output directory, and run the job again.",
                        ErrorCode.BUILD_CORRUPT,
                    )
                passed_build.copy_to(results / "ship" / f"{report.name}-{target}")
    except Yolo2RknnError as error:
        return Outcome(target, report, error)
    return Outcome(target, report)


def _write_results(outcome: Outcome, options: PublishOptions, config: Path, out: Path, results: Path) -> None:
    """Add the outcome to the summary, and its reports to the results."""
    title = outcome.target if outcome.target.isalnum() else "target"
    summary = f"# {title}: {_STATUS_DESCRIPTIONS[outcome.status]}\n\n"
    if error := outcome.error:
        log.error("%s", error)
        message = str(error) if options.include_images else redact_error(error, config, out)
        summary += "".join(f"    {escape_unprintable(line)}\n" for line in message.split("\n")) + "\n"
    if outcome.report:
        with translate_system_errors(), open_workspace(out) as workspace:
            files = collect_reports(workspace, outcome.target, outcome.report.engine, options)
            summary += files["report.md"].read_text(encoding="utf-8") + "\n"
            (results / "reports" / outcome.target).mkdir(parents=True)
            for name in _RESULT_FILES:
                shutil.copy(files[name], results / "reports" / outcome.target)
    with (results / "summary.md").open("a", encoding="utf-8") as file:
        file.write(summary)
