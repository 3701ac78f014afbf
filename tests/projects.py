"""A project directory with the synthetic demo, and helpers that run commands on it."""

import hashlib
import json
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML
from typer.testing import CliRunner

from converter.cli import app

ROOT = Path(__file__).parents[1]
COMMAND = str(Path(sys.executable).with_name("yolo2rknn"))


@dataclass
class Project:
    directory: Path

    @classmethod
    def create(cls, directory, model):
        """`model` is the demo as ONNX, which converts without importing TensorFlow."""
        for name, source, count in (
            ("calibration", "calibration/synthetic", 12),
            ("val", "demo/assets/scenes", 24),
        ):
            (directory / name).mkdir(parents=True)
            for image in sorted((ROOT / source).glob("*.jpg"))[:count]:
                shutil.copy(image, directory / name)
        shutil.copy(model, directory / "street.onnx")
        config = YAML(typ="safe").load(ROOT / "configs/demo.yaml") | {
            "model": "street.onnx",
            "calibration": {"images": "calibration"},
            "verify": {"images": "val"},
            "quantize": {"method": "normal"},
        }
        (directory / "config.yaml").write_text(json.dumps(config))
        return cls(directory)

    @property
    def config(self):
        return self.directory / "config.yaml"

    @property
    def out(self):
        return self.directory / "out put"

    def copy(self, directory):
        return Project(shutil.copytree(self.directory, directory))

    def update_config(self, **changes):
        """Merge `changes` into the config's sections. None removes a key."""
        config = json.loads(self.config.read_text())
        for key, value in changes.items():
            config[key] = config.get(key, {}) | value if isinstance(value, dict) else value
        self.config.write_text(json.dumps({key: value for key, value in config.items() if value is not None}))
        return self

    def run(self, command, *options):
        return CliRunner().invoke(
            app, [command, str(self.config), "--out", str(self.out), *map(str, options)]
        )

    def start(self, command, *options, **settings):
        arguments = [COMMAND, command, self.config, "--out", self.out, *options]
        return subprocess.Popen(
            arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **settings
        )

    def read_json(self, path):
        return json.loads((self.out / path).read_text())

    def read_outputs(self, subdirectory="."):
        """Return the content of each output file below `subdirectory`, by relative path."""
        files = (path for path in (self.out / subdirectory).rglob("*") if path.is_file())
        named = {str(path.relative_to(self.out / subdirectory)): path for path in files}
        return {name: path.read_bytes() for name, path in named.items() if not name.startswith((".", "logs"))}


def write_fake_toolkit1(directory, version="1.7.3", fault="", python=sys.executable):
    """Return a program to name as the Python of rknn-toolkit 1.x, which imports the fake toolkit."""
    variables = f"DOUBLE_VERSION={version} DOUBLE_FAULT={fault}"
    return _write_wrapper(directory / "python", "toolkit1", "rknn-toolkit", version, python, variables)


def write_fake_toolkit2(directory, version="2.5.0"):
    """Return a program to name as the Python of rknn-toolkit2, whose fake can only run on boards."""
    return _write_wrapper(directory / "python2", "toolkit2", "rknn-toolkit2", version, sys.executable)


def write_distribution(directory, name, version):
    """Make `name` look installed to a Python that has `directory` on its path."""
    metadata = directory / f"{name.replace('-', '_')}-{version}.dist-info"
    metadata.mkdir(parents=True, exist_ok=True)
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")


def _write_wrapper(wrapper, fake_name, distribution, version, python, variables=""):
    write_distribution(site_directory := wrapper.parent / version, distribution, version)
    fakes_directory = ROOT / "tests/backends/doubles"
    path = shlex.quote(f"{fakes_directory / fake_name}:{fakes_directory}:{site_directory}")
    wrapper.write_text(
        f'#!/bin/sh\nexport PYTHONPATH={path} {variables}\nexec {shlex.quote(str(python))} "$@"\n'
    )
    wrapper.chmod(0o755)
    return str(wrapper)


def compute_sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def verify_checksums(directory):
    """Verify the SHA256SUMS in `directory`, and return the names that it lists."""
    sums = dict(line.split("  ", 1)[::-1] for line in (directory / "SHA256SUMS").read_text().splitlines())
    assert sums == {name: compute_sha256(directory / name) for name in sums}
    return set(sums)


def assert_cli_error(result, status, *substrings):
    """Assert that the command exited with `status` and one error, which contains `substrings`."""
    assert result.exit_code == status, result.output
    assert f"\n{result.stderr}".count("\nError:") == 1 and "Traceback" not in result.stderr, result.stderr
    for substring in substrings:
        assert substring in result.stderr, result.stderr
    return True


def unpack_stored_project(archive, directory):
    """Return a project with the model and the output directory that `archive` holds."""
    shutil.unpack_archive(archive, directory / "stored")
    project = Project.create(directory / "my project", directory / "stored/street.onnx")
    shutil.copytree(directory / "stored", project.directory, dirs_exist_ok=True)
    return project
