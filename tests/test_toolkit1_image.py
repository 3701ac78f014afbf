"""The smoke test of the rv1126 Docker image, run against the fake toolkit."""

import subprocess

import pytest

from tests.projects import ROOT, write_fake_toolkit1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"), [("", "builds, precompiles"), ("status", "load_onnx returned -1")]
)
def test_the_image_is_built_only_if_its_toolkit_works(fault, message, tmp_path):
    python = write_fake_toolkit1(tmp_path, fault=fault)
    run = subprocess.run([python, ROOT / "docker/try_toolkit1.py"], capture_output=True, text=True)
    assert run.returncode == bool(fault) and message in run.stdout + run.stderr, run.stderr
