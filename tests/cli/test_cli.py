import json
import os
import pty
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import converter
from tests.dataset.videos import truncate_file, write_video
from tests.projects import COMMAND, ROOT

HEAVY = {"numpy", "onnx", "onnxruntime", "torch", "tensorflow", "cv2", "rknn", "scipy", "av"}

pytestmark = pytest.mark.slow  # Each needs the project, whose model is converted from Keras.


def list_imports(*arguments):
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "converter", *map(str, arguments)],
        capture_output=True,
        text=True,
    )
    return run.returncode, {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}


def test_the_quick_paths_import_nothing_heavy(built_project):
    status, imported = list_imports("--help")
    assert status == 0 and "typer" in imported and not imported & {"pydantic", *HEAVY}
    status, imported = list_imports("build", built_project.config, "--out", built_project.out)
    assert status == 0 and not imported & HEAVY
    status, imported = list_imports("build", built_project.update_config(nmae="x").config)
    assert status == 2 and not imported & HEAVY


def test_a_build_from_a_video_passes_and_is_then_up_to_date(project):
    images = sorted(ROOT.glob("calibration/synthetic/*.jpg")) + sorted(ROOT.glob("demo/assets/scenes/*.jpg"))
    frames = (np.asarray(Image.open(image).resize((320, 240))) for image in images)
    truncate_file(write_video(project.directory / "street.mkv", frames, rate=2), 0.95)
    result = project.update_config(calibration={"images": "street.mkv"}, verify=None).run("build")
    assert result.exit_code == 0 and "street.mkv is cut off" in result.stderr, result.output
    status, imported = list_imports("build", project.config, "--out", project.out)
    assert status == 0 and not imported & HEAVY


def test_diagnose_names_the_line_to_change(project):
    assert project.run("diagnose").exit_code == 0
    result = project.update_config(input={"color": "bgr"}).run("diagnose", "--json")
    (finding,) = (
        finding for finding in json.loads(result.stdout)["findings"] if finding["verdict"] == "wrong"
    )
    assert result.exit_code == 1 and finding["name"] == "color"
    assert finding["fix"] in project.run("diagnose").stdout


def test_a_terminal_gets_bars_and_a_log_gets_lines(project):
    primary_fd, secondary_fd = pty.openpty()
    arguments = [COMMAND, "verify", project.config, "--out", project.out, "--engine", "emulator"]
    with subprocess.Popen(
        arguments, stdout=subprocess.DEVNULL, stderr=secondary_fd, env=os.environ | {"TERM": "xterm"}
    ):
        os.close(secondary_fd)
        output = b""
        with pytest.raises(OSError):  # The other end closed.
            while True:
                output += os.read(primary_fd, 4096)
    assert "━" in output.decode()
    shutil.rmtree(project.out / ".yolo2rknn")
    logged = project.run("verify", "--engine", "emulator").stderr
    assert "emulator: 24/24" in logged and "\x1b" not in logged


def test_a_library_that_cannot_be_loaded_is_status_3_with_the_remedy(project, tmp_path):
    (tmp_path / "cv2.py").write_text("raise ImportError('libGL.so.1: cannot open shared object file')")
    process = project.start("build", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    errors = process.communicate()[1]
    assert (
        process.returncode == 3
        and "libGL.so.1" in errors
        and "Install yolo2rknn" in errors
        and "Traceback" not in errors
    )


def test_the_functions_raise_what_the_commands_print(project):
    with pytest.raises(converter.ToolError, match="another chip"):
        converter.quantize(project.config, project.out, ["rv1126"])
    with pytest.raises(converter.InputError, match="Unknown engine"):
        converter.verify(project.config, project.out, engine="npu")
