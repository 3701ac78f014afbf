import os
import shutil
import signal
import socket

import distributed
import psutil

import converter
from converter.common.error_codes import ErrorCode
from converter.pipeline import inference
from converter.verification import cluster as cluster_module
from tests.projects import assert_cli_error


def test_the_report_equals_the_local_one_though_a_worker_is_killed(built_project, monkeypatch):
    local = built_project.read_outputs()
    shutil.rmtree(built_project.out / ".yolo2rknn")
    settings = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster:
        killed, real = [], cluster_module._read_model_files

        def pack_then_hide(setup):
            """The workers must not find the models on this disk."""
            files = real(setup)
            built_project.out.joinpath("rv1126b/recipe").rename(built_project.directory / "hidden")
            return files

        def kill_part_way(results, *_):
            yield next(results)
            killed.append(cluster.workers[0].pid)
            os.kill(killed[0], signal.SIGKILL)
            yield from results
            (built_project.directory / "hidden").rename(built_project.out / "rv1126b/recipe")

        monkeypatch.setattr(cluster_module, "_read_model_files", pack_then_hide)
        monkeypatch.setattr(inference, "track_progress", kill_part_way)
        assert converter.verify(built_project.config, built_project.out, scheduler=cluster.scheduler_address)[
            "rv1126b"
        ].passed
        assert killed and not psutil.pid_exists(killed[0])
    assert built_project.read_outputs() == local


def test_no_cluster_at_the_address(built_project, monkeypatch):
    monkeypatch.setattr(cluster_module, "_CONNECT_TIMEOUT_SECONDS", 0.5)
    shutil.rmtree(built_project.out / ".yolo2rknn")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert assert_cli_error(
            built_project.run("verify", "--scheduler", f"tcp://127.0.0.1:{closed.getsockname()[1]}"),
            3,
            ErrorCode.CLUSTER_FAILED,
        )
