"""OUT/passed/NAME-TARGET: the last build that passed. A later pass replaces it; its failure withdraws it."""

import hashlib
import logging
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from converter.schemas.manifest import MANIFEST, Manifest
from converter.storage.layout import BACKUPS, CHECKSUMS, PASSED, WITHDRAWN_NAME
from converter.storage.output_directory import (
    OutputDirectory,
    Provenance,
    find_unused_path,
    move_path,
    read_index,
)
from converter.storage.publication import PublishOptions, collect_build, collect_redacted_copy
from converter.storage.swap import edit_atomically
from converter.storage.workspace import Workspace

log = logging.getLogger(__name__)


class PassedBuild:
    """The passed build of one name and target. Files that its index does not list are the user's.

    SHA256SUMS is for the recipient. It never decides which files may be replaced, and the user may edit it.
    """

    def __init__(self, workspace: Workspace, name: str, target: str) -> None:
        self._workspace, self._target, self._name = workspace, target, f"{name}-{target}"
        self.path = (workspace.root / PASSED / self._name).resolve()
        self._directory = workspace.get_directory(self.path)
        self._directory.recover_publication()

    def has_artifact(self, manifest: Manifest) -> bool:
        """Return whether this is the pass of the `.rknn` of `manifest`."""
        return _list_payload(self._directory).get(manifest.artifacts[0].file) == manifest.artifacts[0].sha256

    def is_intact_with(self, artifact_sha256: str | None) -> bool:
        """Return whether it has an `.rknn` of this digest, and every file is proven unmodified."""
        payload = _list_payload(self._directory)
        is_intact = payload.items() <= self._directory.list_intact_files().items()
        return is_intact and artifact_sha256 in payload.values() and not self._directory.load_index().unproven

    def copy_to(self, destination: Path) -> None:
        """Copy it atomically, without the user's files, to the new directory `destination`."""
        destination.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=destination.parent) as parent:
            sources = {name: self.path / name for name in _list_payload(self._directory)}
            _copy_files(self._workspace, sources, staged := Path(parent, "staged"))
            staged.rename(destination)

    def check_conflicts(self, names: Iterable[str]) -> None:
        """Raise InputError if one of its files was edited, or the user has a file at one of `names`."""
        self._directory.check_conflicts({*names, *(_list_payload(self._directory) or [CHECKSUMS])})

    def publish_pass(self, manifest: Manifest, config_path: str | None, options: PublishOptions) -> None:
        """Publish the target's build. A pass of another config file or release is first set aside."""
        previous, payload = self._directory.load_index(), _list_payload(self._directory)
        provenance = Provenance(
            config_sha256=config_path and hashlib.sha256(ascii(config_path).encode()).hexdigest(),
            is_redacted=not options.include_images,
        )
        with self._workspace.create_staging_directory() as staged:
            sources = collect_build(self._workspace, manifest, options, staged)
            digests = {name: self._workspace.hasher.hash_file(path) for name, path in sources.items()}
            is_same = (digests, provenance) == (payload, previous.provenance) and (
                self.path / CHECKSUMS
            ).exists()
            if is_same and self.is_intact_with(manifest.artifacts[0].sha256):
                return
            self.check_conflicts(sources)
            is_other_config = previous.provenance.config_sha256 != provenance.config_sha256
            if previous.unproven or (payload and is_other_config and not self.has_artifact(manifest)):
                backup = shutil.copytree(self.path, self._find_backup_path("replaced"), symlinks=True)
                log.info("The pass in %s is another config's or release's. Copied to %s", self.path, backup)
            _replace_pass(self._workspace, self.path, sources, provenance)

    def withdraw_pass(self, manifest: Manifest) -> None:
        """Move it to OUT/set-aside, with the user's files, if it is the pass of the `.rknn` of `manifest`."""
        if not self.has_artifact(manifest):
            return
        index = self._directory.load_index()
        provenance = index.provenance.model_copy(update={"is_withdrawn": True})
        self._directory.save_index(index.model_copy(update={"provenance": provenance}))
        number = max(self._list_withdrawn(), default=0) + 1
        destination = self._find_backup_path("withdrawn" if number == 1 else f"withdrawn.{number}")
        move_path(self.path, destination)
        log.info("%s: the pass is withdrawn, since that file failed. It is in %s", self._target, destination)

    def find_last_withdrawn(self) -> Path | None:
        """Return the directory of the most recently withdrawn pass of this name and target."""
        directories = self._list_withdrawn()
        return directories[max(directories)] if directories else None

    def _list_withdrawn(self) -> dict[int, Path]:
        paths = (self._workspace.root / BACKUPS).glob("*-withdrawn*")
        matches = ((WITHDRAWN_NAME.fullmatch(path.name), path) for path in paths)
        return {int(match[2] or 1): path for match, path in matches if match and match[1] == self._name}

    def _find_backup_path(self, reason: str) -> Path:
        return find_unused_path(self._workspace.root / BACKUPS / f"{self._name}-{reason}")


def reconcile_passed_build(workspace: Workspace, target: str) -> None:
    """Make OUT/passed agree with the verdict in the directory of `target`.

    They differ after a killed run, and in an output directory of release 0.1.0, which had no passed/.
    """
    directory = workspace.get_directory(target)
    manifest, intact_files = directory.load_manifest(), directory.list_intact_files()
    if manifest is None or manifest.verdict is None or MANIFEST not in intact_files:
        return
    passed_build = PassedBuild(workspace, manifest.name, target)
    if not manifest.passed:
        passed_build.withdraw_pass(manifest)
    elif not passed_build.has_artifact(manifest) and manifest.artifacts[0].file in intact_files:
        passed_build.publish_pass(manifest, None, PublishOptions())


def is_withdrawn(path: Path) -> bool:
    """Return whether the directory `path` holds a withdrawn pass. Without an index, its name decides."""
    if index := read_index(path):
        return index.provenance.is_withdrawn
    return bool(WITHDRAWN_NAME.fullmatch(path.resolve().name))


def redact_passed_build(workspace: Workspace, path: Path) -> None:
    """Replace the current or set-aside pass in `path` by its public form, unless it is redacted already."""
    directory = workspace.get_directory(path)
    provenance, payload = directory.load_index().provenance, _list_payload(directory)
    if provenance.is_redacted or not payload or (manifest := Manifest.load_if_valid(path)) is None:
        return
    directory.check_conflicts(payload)
    with workspace.create_staging_directory() as staged:
        sources = collect_redacted_copy(path, directory.list_intact_files(), manifest, staged)
        _replace_pass(workspace, path, sources, provenance.model_copy(update={"is_redacted": True}))


def _list_payload(directory: OutputDirectory) -> dict[str, str]:
    return {name: digest for name, digest in directory.list_generated_files().items() if name != CHECKSUMS}


def _copy_files(workspace: Workspace, sources: Mapping[str, Path], destination: Path) -> None:
    """Copy `sources` to their relative names in `destination`, and write SHA256SUMS for them."""
    for name, source in sources.items():
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, destination / name)
    lines = (f"{workspace.hasher.hash_file(sources[name])}  {name}\n" for name in sorted(sources))
    (destination / CHECKSUMS).write_text("".join(lines), encoding="utf-8")


def _replace_pass(
    workspace: Workspace, path: Path, sources: Mapping[str, Path], provenance: Provenance
) -> None:
    """Replace all generated files, unproven ones too, by `sources`. An edited SHA256SUMS is set aside."""
    with workspace.create_staging_directory() as staged:
        _copy_files(workspace, sources, staged)
        with edit_atomically(path) as working_path:
            directory, checksums_path = workspace.get_directory(working_path), working_path / CHECKSUMS
            index = directory.load_index()
            if checksums_path.exists() and CHECKSUMS not in directory.list_intact_files():
                backup = find_unused_path(workspace.root / BACKUPS / f"{path.name}-{CHECKSUMS}")
                move_path(checksums_path, backup)
                log.info("%s was edited. Moved to %s", path / CHECKSUMS, backup)
            if index.unproven:
                directory.save_index(index.model_copy(update={"unproven": []}))
            directory.publish_files(staged, index.files, provenance)
