import io
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from converter.common.errors import ToolError
from converter.environments.fork_server import Interpreter
from converter.environments.worker import WorkerProcess
from converter.workers.protocol import write_message
from tests.projects import ROOT

MODULE = "tests.environments.sample_worker"


@pytest.fixture
def worker(tmp_path):
    with WorkerProcess(Interpreter(preload=("numpy",)), MODULE, tmp_path, tmp_path) as worker:
        yield worker


def assert_processes_exit(*pids):
    def is_running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 20
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not any(map(is_running, pids))


def test_arrays_bytes_and_paths_arrive_unchanged(worker):
    array = np.arange(600_000, dtype=np.float32).reshape(2, 3, -1).transpose(2, 0, 1)
    actual = worker.call("echo_value", {"nested": [array, b"\0\xff", Path("/a b"), np.zeros((0, 6))]})
    np.testing.assert_array_equal(actual["nested"][0], array, strict=True)
    assert actual["nested"][1:3] == [b"\0\xff", Path("/a b")] and actual["nested"][3].shape == (0, 6)


@pytest.mark.parametrize("value", [object(), np.array([{}])])
def test_python_objects_are_never_serialized(value):
    with pytest.raises(TypeError, match="Cannot send"):
        write_message(io.BytesIO(), value)


def test_a_worker_survives_an_exception(worker):
    with pytest.raises(ToolError, match="failed in raise_type_error: TypeError: wrong type"):
        worker.call("raise_type_error")
    assert worker.call("echo_value", 1) == 1


def test_a_crash_names_the_signal_and_keeps_the_log(worker):
    with pytest.raises(ToolError, match=r"crashed in trigger_segfault \(Segmentation fault\)"):
        worker.call("trigger_segfault")
    worker.close()
    assert "last words" in worker.log_path.read_text() and not worker.directory.exists()


def test_a_timeout_kills_the_worker_and_its_children(worker):
    pids = worker.call("get_process_ids")[0], worker.call("start_grandchild")
    worker.timeout_seconds = 0.1
    with pytest.raises(ToolError, match="timed out in wait_seconds"):
        worker.call("wait_seconds", 60)
    assert_processes_exit(*pids)


def test_workers_share_one_server_and_see_the_current_variables(worker, tmp_path, monkeypatch):
    monkeypatch.setenv("SAMPLE_VARIABLE", "new")
    with WorkerProcess(Interpreter(preload=("numpy",)), MODULE, tmp_path, tmp_path) as second:
        (first_pid, first_server), (second_pid, second_server) = (
            process.call("get_process_ids") for process in (worker, second)
        )
        assert first_pid != second_pid and first_server == second_server
        assert second.call("get_variable", "SAMPLE_VARIABLE") == "new"
    assert worker.call("get_variable", "SAMPLE_VARIABLE") is None


def test_another_interpreter_does_not_inherit_pythonpath(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with WorkerProcess(Interpreter((sys.executable,)), "os", tmp_path, tmp_path) as worker:
        assert worker.call("getenv", "PYTHONPATH") is None
        assert worker.call("getenv", "ORT_DISABLE_TELEMETRY") == "1"


def test_an_interpreter_that_exits_leaves_its_output_in_the_log(tmp_path):
    interpreter = Interpreter(("sh", "-c", "echo missing library; exit 7"))
    with (
        WorkerProcess(interpreter, MODULE, tmp_path, tmp_path) as worker,
        pytest.raises(ToolError, match="exit status 7"),
    ):
        worker.call("echo_value", 1)
    assert worker.log_path.read_text() == "missing library\n"


def test_workers_die_with_a_killed_client(tmp_path):
    script = f"""
import pathlib
from converter.environments.worker import Interpreter, WorkerProcess
worker = WorkerProcess(Interpreter(preload=("json",)), "{MODULE}", *[pathlib.Path({str(tmp_path)!r})] * 2)
print(*worker.call("get_process_ids"), worker.call("start_grandchild"), flush=True)
worker.call("wait_seconds", 60)
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, stdout=subprocess.PIPE) as client:
        pids = list(map(int, client.stdout.readline().split()))
        client.kill()
    assert len(pids) == 3
    assert_processes_exit(*pids)


def test_importing_the_package_disables_onnx_runtime_telemetry(tmp_path):
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_", "CI"))
    }
    script = "import converter.graph.runtime, os; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    output = subprocess.check_output([sys.executable, "-c", script], env=variables | {"HOME": str(tmp_path)})
    assert output == b"1\n" and list(tmp_path.iterdir()) == []


def test_a_server_that_is_still_importing_dies_with_a_killed_client(tmp_path):
    (tmp_path / "slow_module.py").write_text(
        "import pathlib, time; pathlib.Path(__file__ + '.started').touch(); time.sleep(60)"
    )
    script = """
import time
from converter.environments.fork_server import Interpreter, acquire_server
print(acquire_server(Interpreter(preload=("slow_module",))).process.pid, flush=True)
time.sleep(60)
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stdout=subprocess.PIPE) as client:
        server_pid = int(client.stdout.readline())
        while psutil.pid_exists(server_pid) and not (tmp_path / "slow_module.py.started").exists():
            time.sleep(0.02)
        client.kill()
    assert_processes_exit(server_pid)
