"""Selecting the files of a build that go into OUT/passed and the CI results."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from converter.reporting.redaction import redact_record
from converter.reporting.stored import read_build
from converter.schemas.manifest import MANIFEST, Manifest
from converter.storage.layout import (
    BOARD,
    REPORT,
    REPORT_DIRECTORIES,
    REPORT_ENTRIES,
    get_first_component,
    get_report_directory,
)
from converter.storage.migration import SELFTEST_IMAGES_0_2
from converter.storage.workspace import Workspace


@dataclass(frozen=True)
class PublishOptions:
    """The config's `publish.include_images` and `description`."""

    include_images: bool = False
    description: str | None = None


def collect_reports(
    workspace: Workspace, target: str, engine: str, options: PublishOptions
) -> dict[str, Path]:
    """Return one engine's publishable report files by relative name. Redacted copies are cached."""
    reports = workspace.get_directory(get_report_directory(target, engine))
    digests = {
        name: digest
        for name, digest in reports.list_intact_files().items()
        if get_first_component(name) in REPORT_ENTRIES
    }
    if options.include_images:
        return {name: reports.path / name for name in digests}
    if REPORT not in digests:
        return {}
    manifest = workspace.get_directory(target).load_manifest()
    public_notes = [*filter(None, [options.description]), *(manifest.quantization.notes if manifest else [])]

    def write_reports(destination: Path) -> None:
        from converter.reporting.public import write_public_reports

        write_public_reports(reports.path, destination, public_notes)

    key = workspace.hasher.compute_cache_key(digests, public_notes)
    directory = workspace.cache.ensure_directory(f"{target} {engine} public reports", key, write_reports)
    return {name: directory / name for name in workspace.hasher.hash_directory(directory)}


def collect_build(
    workspace: Workspace, manifest: Manifest, options: PublishOptions, staged: Path
) -> dict[str, Path]:
    """Return the publishable files of the target's build, with the reports of each engine that passed it.

    `staged` is an empty directory, which receives the manifest if it needs redaction.
    """
    build = workspace.get_directory(manifest.target)
    files = _select_model_files(build.path, build.list_intact_files(), manifest, options, staged)
    for engine in (engine for engine, verdict in manifest.verdicts.items() if verdict.passed):
        reports = collect_reports(workspace, manifest.target, engine, options)
        files |= {str(Path(REPORT_DIRECTORIES[engine], name)): path for name, path in reports.items()}
    return files


def collect_redacted_copy(
    directory: Path, names: Collection[str], manifest: Manifest, staged: Path
) -> dict[str, Path]:
    """Return the public form of the passed build in `directory`, whose generated files are `names`."""
    from converter.reporting.public import write_public_reports

    files = _select_model_files(directory, names, manifest, PublishOptions(), staged)
    for subdirectory in REPORT_DIRECTORIES.values():
        if str(Path(subdirectory, REPORT)) in names:
            read_build(directory / subdirectory, "passed build")  # Raises InputError for a corrupt file.
            write_public_reports(directory / subdirectory, staged / subdirectory, manifest.quantization.notes)
    return files | {str(path.relative_to(staged)): path for path in staged.rglob("*") if path.is_file()}


def _select_model_files(
    directory: Path, names: Collection[str], manifest: Manifest, options: PublishOptions, staged: Path
) -> dict[str, Path]:
    entries = {MANIFEST, BOARD, *(artifact.file for artifact in manifest.artifacts)}
    files = {name: directory / name for name in names if get_first_component(name) in entries}
    if options.include_images:
        return files
    if (public_manifest := redact_record(manifest)) != manifest:
        public_manifest.save(staged)
        files[MANIFEST] = staged / MANIFEST
    return {name: path for name, path in files.items() if name not in SELFTEST_IMAGES_0_2}
