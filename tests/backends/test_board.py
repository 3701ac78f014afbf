"""`verify --engine board` against the doubles of both toolkits; and on a real board where one is named."""

import os

import numpy as np
import pytest

from converter.backends.process import ToolkitProcess
from converter.common.errors import ToolError
from converter.environments.toolkits import TOOLKIT1_VARIABLE, find_toolkit
from converter.targets import find_target
from tests.projects import assert_cli_error

pytestmark = pytest.mark.slow
REAL_BOARD, REAL_TOOLKIT1 = os.environ.get("YOLO2RKNN_TEST_BOARD"), os.environ.get(TOOLKIT1_VARIABLE)
ON_BOARD = ("verify", "--engine", "board")


@pytest.fixture
def original(project, use_double):
    """Built for the original RV1126 with the release that has no simulator."""
    use_double("1.7.5")
    assert project.update_config(targets=["rv1126"]).run("quantize").exit_code == 0
    return project


def test_toolkit2_measures_the_board_and_its_distance_from_the_simulator(built_project, connect_boards):
    connect_boards("A:rk3588:ok", "B:rv1126b:ok")
    result = built_project.run(*ON_BOARD, "--device", "B")
    assert result.exit_code == 0, result.output
    report = built_project.read_json("rv1126b/on-board/report.json")
    measured = report["board"]
    assert (report["engine"], measured["device"], measured["notes"]) == ("board", "B", [])
    assert (measured["milliseconds"], measured["memory_bytes"]) == (1.75, 5000)
    assert measured["layers"][-1] == {"name": "conv0", "op": "ConvLeakyRelu", "milliseconds": 1.99}
    assert measured["versions"] == "API: 2.5.0 (566a9b6) DRV: 2.5.0 (566a9b6)"
    assert measured["simulator_drift"] < 3 and 0 < measured["simulator_distance"]["mean_error"] < 0.2


def test_a_board_verifies_a_file_that_no_simulator_can_run(original, connect_boards):
    connect_boards("A:rv1126:mute")
    result = original.run(*ON_BOARD)
    assert result.exit_code == 0, result.output
    measured = original.read_json("rv1126/on-board/report.json")["board"]
    assert (measured["milliseconds"], measured["memory_bytes"], measured["layers"]) == (1.75, 5000, [])
    assert measured["notes"] == ["The board did not report the time by layer."]
    assert measured["simulator_distance"] is measured["simulator_drift"] is None
    assert measured["output_order"] == ["head_2", "head_1", "head_0"]

    connect_boards("A:rv1126:noisy")  # Nothing of a finished run is used again.
    assert original.run(*ON_BOARD).exit_code == 1


def test_the_precompiled_file_is_the_one_that_runs(project, use_double, connect_boards):
    use_double()
    connect_boards("A:rv1126:ok")
    project.update_config(targets=["rv1126"], quantize={"precompile": True})
    assert project.run("build", "--engine", "board").exit_code == 0
    report = project.read_json("rv1126/on-board/report.json")
    assert report["artifact_sha256"] == project.read_json("rv1126/manifest.json")["artifacts"][1]["sha256"]
    assert report["board"]["simulator_distance"]["equal_percent"] == 100
    assert [layer["op"] for layer in report["board"]["layers"]] == ["CONVOLUTION", "RESHUFFLE"]


def test_a_toolkit_call_that_hangs_times_out(original, connect_boards, tmp_path):
    connect_boards("A:rv1126:hang0")
    with ToolkitProcess(find_toolkit(find_target("rv1126")), tmp_path, tmp_path) as process:
        file = str(original.out / "rv1126/demo.rknn")
        process.call("connect", path=file, runtime={"target": "rv1126", "device_id": "A"})
        process.timeout_seconds = 0.1
        with pytest.raises(ToolError, match="timed out in infer"):
            process.run_inference(np.zeros((128, 192, 3), np.uint8))


def test_a_run_resumes_after_a_disconnection(original, connect_boards):
    connect_boards("A:rv1126:unplug15")
    assert assert_cli_error(original.run(*ON_BOARD), 3, "stopped answering", "resumes")
    assert original.read_json("rv1126/manifest.json")["verdict"] is None
    frames = connect_boards("A:rv1126:ok")
    assert original.run(*ON_BOARD).exit_code == 0
    assert original.read_json("rv1126/on-board/report.json")["photos"] == 24 > len(frames.read_text())


@pytest.mark.parametrize(("project_name", "chip"), [("built_project", "rv1126b"), ("original", "rv1126")])
def test_a_board_that_cannot_be_used_is_status_3_with_the_remedy(request, connect_boards, project_name, chip):
    project = request.getfixturevalue(project_name)
    before = project.read_outputs()
    for boards, options, words in [
        ([], [], ["No board is connected", "adb devices"]),
        ([f"A:{chip}:ok", f"B:{chip}:ok"], [], ["Several boards", "--device", "A, B"]),
        ([f"A:{chip}:ok"], ["--device", "C"], ["No board 'C'", "from: A"]),
        (["A:rk3588:ok"], [], ["another chip", "RV1126B"]),
        ([f"A:{chip}:no_server"], [], ["no rknn_server", "restart_rknn.sh"]),
        ([f"A:{chip}:old_driver"], [], ["too old", "Update"]),
    ]:
        connect_boards(*boards)
        assert assert_cli_error(project.run(*ON_BOARD, *options), 3, *words)
    assert project.read_outputs() == before


def test_the_tests_ban_on_looking_for_boards_holds_unless_a_double_lifts_it(
    original, use_double, connect_boards
):
    use_double("1.7.5", fault="guarded")
    connect_boards("A:rv1126:ok")
    assert assert_cli_error(original.run(*ON_BOARD), 3, "YOLO2RKNN_NO_BOARDS")


if REAL_BOARD:  # CHIP:DEVICE. Not a skip: no CI machine has a board.

    def test_a_real_board(project, monkeypatch):
        chip, device = REAL_BOARD.split(":", 1)
        monkeypatch.delenv("YOLO2RKNN_NO_BOARDS")
        if REAL_TOOLKIT1:
            monkeypatch.setenv(TOOLKIT1_VARIABLE, REAL_TOOLKIT1)
        project.update_config(targets=[chip], quantize={"method": "tuned"})
        result = project.run("build", "--engine", "board", "--device", device)
        assert result.exit_code == 0, result.output
        assert project.read_json(f"{chip}/on-board/report.json")["board"]["milliseconds"] > 0
