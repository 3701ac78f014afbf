"""Finding the earlier build that `verify.baseline` names."""

from pathlib import Path

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.config import Config
from converter.reporting.stored import list_build_files
from converter.storage.passed import PassedBuild
from converter.storage.workspace import Workspace


def find_baseline(workspace: Workspace, config: Config, target: str) -> Path | None:
    """Return None if there is no baseline, or it names this config's last pass and nothing has passed yet.

    A withdrawn pass stays the baseline until the next pass. Otherwise a build that failed against it would
    pass on the next run, with nothing to be compared with.
    """
    if (baseline := config.verify.baseline) is None:
        return None
    if baseline.resolve() == (workspace.root / target).resolve():
        raise InputError(
            t"verify.baseline is {baseline}, where this build goes, so it would be compared with itself.",
            f"Name the last build that passed: {PassedBuild(workspace, config.name, target).path}",
            ErrorCode.CONFIG_INVALID,
        )
    for name in (target, *config.targets):
        passed_build = PassedBuild(workspace, config.name, name)
        if baseline.resolve() == passed_build.path and not baseline.exists():
            return passed_build.find_last_withdrawn()
    return baseline


def hash_baseline(workspace: Workspace, baseline: Path | None) -> list[str]:
    """Return the digests of the files that the gate reads from `baseline`."""
    return (
        list(map(workspace.hasher.hash_file, list_build_files(baseline, "verify.baseline")))
        if baseline
        else []
    )
