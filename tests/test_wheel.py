import json
import os
import subprocess
import sys
import zipfile

import pytest

from tests.projects import ROOT


@pytest.mark.slow
def test_the_demo_passes_from_a_wheel_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    (wheel,) = tmp_path.glob("yolo2rknn-*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    program = "import converter.cli as cli, sys; assert 'site' in cli.__file__.split('/'); cli.main()"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run([sys.executable, "-c", program, "demo"], cwd=tmp_path, env=environment, check=True)
    report = json.loads((tmp_path / "artifacts/demo/rv1126b/report.json").read_text())
    assert report["passed"] and report["map"]["float"]["map50"] >= 85 and "synthetic" in report["notes"][0]
    assert (tmp_path / "artifacts/demo/rv1126b/board/yolo2rknn.c").exists()
    assert (tmp_path / "site/converter/bundled/demo/assets/street.keras").stat().st_size <= 2_000_000
