"""Replacing a passed build, killed at every step."""

import errno
import itertools
from functools import partial

import pytest

from converter.storage import swap
from converter.storage.output_directory import Provenance
from converter.storage.passed import _replace_pass
from converter.storage.workspace import open_workspace
from tests.storage.test_publishing import NEW, OLD, read_files, run_until_killed, write

USER_FILES = {"recipe/notes.txt": "mine"}


def raise_unsupported(*_):
    raise OSError(errno.EINVAL, "Invalid argument")


def replace_pass(workspace, source, files):
    write(source, files)
    _replace_pass(
        workspace, workspace.root / "passed/a", {name: source / name for name in files}, Provenance()
    )


def read_payload(directory):
    return {name: text for name, text in read_files(directory).items() if name != "SHA256SUMS"}


@pytest.mark.parametrize("mode", ["first pass", "exchange", "journal"])
def test_a_killed_replacement_leaves_a_complete_pass(tmp_path, monkeypatch, mode):
    if mode == "journal":
        monkeypatch.setattr(swap, "_exchange_directories", raise_unsupported)
    states = [{}, NEW] if mode == "first pass" else [OLD | USER_FILES, NEW | USER_FILES]
    for steps in itertools.count():
        out = tmp_path / str(steps)
        path = out / "passed/a"
        with open_workspace(out) as workspace:
            if states[0]:
                replace_pass(workspace, tmp_path / "old", OLD)
                write(path, USER_FILES)
            work = partial(replace_pass, workspace, tmp_path / "new", NEW)
            if not run_until_killed(steps, monkeypatch, work):
                break
        is_complete = read_payload(path) in states and (path / "SHA256SUMS").exists() == path.exists()
        # Only the journal can leave it incomplete, and then it lacks a file that would make it look valid.
        has_metadata = (path / "manifest.json").exists() and (path / "SHA256SUMS").exists()
        assert is_complete or (mode == "journal" and not has_metadata)
        with open_workspace(out):
            assert read_payload(path) in states and not list(out.glob("passed/.*"))
    assert steps > 3 and read_payload(path) == states[1] and list(path.parent.iterdir()) == [path]
