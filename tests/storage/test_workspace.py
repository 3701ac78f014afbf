"""Kills, full disks and rival runs leave the last good outputs, and no child process."""

import resource
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.slow


def wait_for_toolkit(process):
    """Return the toolkit worker and its fork server."""
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline and process.poll() is None:
        with suppress(psutil.Error):  # A child exited during the scan.
            for server in psutil.Process(process.pid).children():
                for worker in server.children():
                    # The server's imports may start other children, which do not run in a worker's directory.
                    if Path(worker.cwd()).name.startswith("toolkit2-"):
                        return [worker, server]
        time.sleep(0.02)
    raise AssertionError(process.communicate())


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_stopped_run_changes_nothing(built_project, number, status):
    before = built_project.read_outputs()
    process = built_project.update_config(quantize={"method": "mmse"}).start(
        "build", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    children = wait_for_toolkit(process)
    process.send_signal(number)
    _, errors = process.communicate(timeout=60)
    assert process.returncode == status and "Traceback" not in errors
    _, alive = psutil.wait_procs(children, timeout=2)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    assert built_project.read_outputs() == before
    assert built_project.update_config(quantize={"method": "normal"}).run("verify").exit_code == 0
    assert not list((built_project.out / ".yolo2rknn/scratch").iterdir())


def test_a_toolkit_crash_is_status_3_with_its_log(project):
    process = project.start("quantize")
    wait_for_toolkit(process)[0].send_signal(signal.SIGSEGV)
    _, errors = process.communicate(timeout=120)
    (log,) = (project.out / "logs").iterdir()
    assert process.returncode == 3 and "Segmentation fault" in errors and str(log) in errors


def test_a_full_disk_changes_nothing(built_project):
    before = built_project.read_outputs()
    process = built_project.update_config(keep_classes=["person"]).start(
        "build", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000,) * 2)
    )
    _, errors = process.communicate(timeout=120)
    assert process.returncode == 3 and "Traceback" not in errors, errors
    assert built_project.read_outputs() == before


def test_two_runs_take_turns(project):
    runs = [project.start("verify", "--engine", "emulator") for _ in range(2)]
    errors = [run.communicate(timeout=200)[1] for run in runs]
    assert [run.returncode for run in runs] == [0, 0]
    assert sum("up to date" in text for text in errors) == 1


def test_a_reader_that_stops_early_leaves_the_exit_status_unchanged(fake_toolkit1_project):
    for limit, status in ((25, 0), (0, 1)):
        with fake_toolkit1_project.update_config(verify={"max_drift": limit}).start("build") as process:
            process.stdout.close()
            errors = process.stderr.read()
        assert process.returncode == status and "Error" not in errors
