"""Creating an environment, with the real installer and a local mirror of one generated package."""

import hashlib
import io
import json
import os
import re
import signal
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from converter.cli import app
from converter.common.errors import ToolError
from converter.environments.environment import CACHE_VARIABLE, LOCKS_DIRECTORY, Environment
from converter.environments.toolkits import TOOLKIT2_VARIABLE, TOOLKIT2_VERSIONS, find_toolkit2
from converter.workers.conda_installer import resolve_channel_url
from tests.projects import ROOT, assert_cli_error, write_fake_toolkit2

# Stands in for the environment's Python, on which pip and the import check run.
FAKE_PYTHON = b"""#!/bin/sh
echo "$@" >> "$FAKE_CALLS"
case "$FAKE_FAULT" in
    full) echo "OSError: [Errno 28] No space left on device"; exit 1 ;;
    slow) sleep 60 ;;
esac
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache, with conda-forge mirrored in an empty local directory."""
    (tmp_path / "condarc").write_text(
        f"mirrored_channels: {{conda-forge: [{(tmp_path / 'mirror').as_uri()}]}}"
    )
    monkeypatch.setenv("CONDARC", str(tmp_path / "condarc"))
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "my cache"))
    monkeypatch.delenv(TOOLKIT2_VARIABLE, raising=False)
    return tmp_path / "my cache"


@pytest.fixture
def environment(cache, tmp_path, monkeypatch):
    package = tmp_path / "mirror/linux-64/sample-1.0-0.tar.bz2"
    package.parent.mkdir(parents=True)
    index = {"name": "sample", "version": "1.0", "build": "0", "build_number": 0, "subdir": "linux-64"}
    files = {
        "info/index.json": json.dumps(index).encode(),
        "info/files": b"bin/python",
        "bin/python": FAKE_PYTHON,
    }
    with tarfile.open(package, "w:bz2") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755
            archive.addfile(member, io.BytesIO(content))
    digest = hashlib.sha256(package.read_bytes()).hexdigest()
    (tmp_path / "conda.lock").write_text(f"linux-64/{package.name} {digest}\n")
    (tmp_path / "pip.lock").write_text("other==2.0\n")
    monkeypatch.setenv("FAKE_CALLS", str(tmp_path / "calls"))
    return Environment("sample", tmp_path / "conda.lock", tmp_path / "pip.lock", "other", "SAMPLE_PYTHON")


def list_directories(cache):
    return [path.name for path in (cache / "environments").iterdir() if path.is_dir()]


def test_simultaneous_first_runs_install_once(environment, cache, tmp_path):
    with ThreadPoolExecutor(2) as executor:
        first, second = executor.map(lambda _: environment.ensure_python(), range(2))
    assert first == second and first.read_bytes() == FAKE_PYTHON
    assert (tmp_path / "calls").read_text().count("pip install") == 1
    assert list_directories(cache) == [environment.directory_name]
    assert environment.read_versions() == {"sample": "1.0", "other": "2.0"}


def test_a_full_disk_leaves_nothing(environment, cache, monkeypatch):
    monkeypatch.setenv("FAKE_FAULT", "full")
    with pytest.raises(ToolError, match="No space left"):
        environment.ensure_python()
    assert list_directories(cache) == []


def test_a_killed_run_is_cleaned_up_by_the_next(environment, cache, tmp_path):
    script = f"from pathlib import *; from {Environment.__module__} import *; {environment!r}.ensure_python()"
    variables = os.environ | {"FAKE_FAULT": "slow"}
    with subprocess.Popen([sys.executable, "-c", script], env=variables, start_new_session=True) as process:
        while not (tmp_path / "calls").exists() and process.poll() is None:
            time.sleep(0.02)
        os.killpg(process.pid, signal.SIGKILL)
    (staging,) = list_directories(cache)
    assert "staging" in staging
    assert environment.ensure_python().exists() and list_directories(cache) == [environment.directory_name]


def test_a_package_with_another_digest_is_rejected(environment, cache):
    environment.conda_lock.write_text(f"linux-64/sample-1.0-0.tar.bz2 {'0' * 64}\n")
    with pytest.raises(ToolError, match="Cannot create the sample environment"):
        environment.ensure_python()
    assert list_directories(cache) == []


def test_an_unreachable_channel_names_both_remedies(cache):
    assert assert_cli_error(CliRunner().invoke(app, ["setup"]), 3, "yolo2rknn setup", TOOLKIT2_VARIABLE)
    assert list_directories(cache) == []


def test_commands_that_need_no_toolkit_create_nothing(project, cache):
    for arguments in (["convert"], ["verify", "--engine", "emulator"]):
        assert project.run(*arguments).exit_code == 0
    assert not cache.exists()


def test_the_users_interpreter_replaces_the_environment(cache, tmp_path, monkeypatch):
    python = write_fake_toolkit2(tmp_path, "2.3.2")
    monkeypatch.setenv(TOOLKIT2_VARIABLE, python)
    result = CliRunner().invoke(app, ["setup", "--json"])
    assert json.loads(result.stdout) == {"toolkit2": {"python": python, "version": "2.3.2"}}
    result = CliRunner().invoke(app, ["setup", "--toolkit-version", "2.5.0"])
    assert assert_cli_error(result, 3, "has release 2.3.2", "2.5.0 is required") and not cache.exists()


@pytest.mark.parametrize("version", TOOLKIT2_VERSIONS)
def test_each_release_is_locked_without_a_host_or_cuda(version, cache):
    packages = find_toolkit2(version).package_versions
    assert packages["rknn-toolkit2"] == version and "pytorch-cpu" in packages
    assert not [name for name in packages if re.search("cuda|nvidia", name)]
    for lock in (*LOCKS_DIRECTORY.iterdir(), *ROOT.glob("*.lock"), *ROOT.glob("*/*.lock")):
        assert "://" not in lock.read_text(), lock


@pytest.mark.parametrize(
    "settings",
    [
        {"channel_alias": "https://mirror.example/conda/"},
        {"custom_channels": {"conda-forge": "https://mirror.example/conda"}},
        {"channels": ["defaults", "https://mirror.example/conda/conda-forge/"]},
    ],
)
def test_the_users_conda_mirror_applies(settings, monkeypatch):
    monkeypatch.delenv("CONDA_CHANNEL_ALIAS", raising=False)
    assert resolve_channel_url(settings) == "https://mirror.example/conda/conda-forge"
