"""The client of `workers/fork_server.py`. Workers that preload the same libraries share one server."""

import atexit
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

WORKERS_DIRECTORY = Path(__file__).parents[1] / "workers"
_IDLE_TIMEOUT_SECONDS = 15
"""A server with no worker keeps its libraries in memory for this long."""
_HOST_VARIABLES = ("PYTHONPATH", "PYTHONHOME", "PYTHONSAFEPATH", "PYTHONDONTWRITEBYTECODE")


def get_inherited_variables() -> dict[str, str]:
    """Return `os.environ` without the variables that would load this Python's packages into another."""
    return {name: value for name, value in os.environ.items() if name not in _HOST_VARIABLES}


@dataclass(frozen=True)
class Interpreter:
    """How to start a worker's Python."""

    command: tuple[str, ...] | None = None
    """None is this interpreter, with this `sys.path`."""
    preload: tuple[str, ...] = ()
    """Modules that are imported before the fork. With none, each worker gets a server of its own."""
    variables: tuple[tuple[str, str], ...] = ()
    """Environment variables that must be set before those imports."""


class ForkServer:
    """One server process. Use `acquire_server` and `release_server`."""

    def __init__(self, interpreter: Interpreter) -> None:
        self.interpreter = interpreter
        self.worker_count = 0
        self.idle_timer: threading.Timer | None = None
        self._inherited = get_inherited_variables()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (closed by `close`)
        self._control, server_end = socket.socketpair()
        sys_path = None if interpreter.command else [str(Path(entry).absolute()) for entry in sys.path]
        settings = json.dumps({"preload": interpreter.preload, "sys_path": sys_path})
        script = WORKERS_DIRECTORY / "fork_server.py"
        with server_end:
            self.process = subprocess.Popen(
                [*(interpreter.command or [sys.executable]), script, str(server_end.fileno()), settings],
                cwd="/",
                env=self._inherited | dict(interpreter.variables),
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[server_end.fileno()],
                start_new_session=True,
            )

    def request_fork(self, descriptors: Sequence[int]) -> None:
        socket.send_fds(self._control, [b"\n"], descriptors)

    def get_changed_variables(self) -> dict[str, str | None]:
        """Return the environment variables that changed since the server started. None means unset."""
        current = get_inherited_variables()
        names = (current.keys() | self._inherited.keys()) - dict(self.interpreter.variables).keys()
        return {name: current.get(name) for name in names if current.get(name) != self._inherited.get(name)}

    def read_output(self) -> bytes:
        return os.pread(self._output.fileno(), 1 << 20, 0)

    def close(self) -> None:
        self._control.close()
        self.process.kill()
        self.process.communicate()
        self._output.close()


_shared_servers: dict[Interpreter, ForkServer] = {}
_lock = threading.RLock()


def acquire_server(interpreter: Interpreter) -> ForkServer:
    """Return a running server. It imports in the background, so this call does not block."""
    with _lock:
        server = _shared_servers.get(interpreter)
        if server is None or server.process.poll() is not None:
            server = ForkServer(interpreter)
            if interpreter.preload:
                _shared_servers[interpreter] = server
        if server.idle_timer:
            server.idle_timer.cancel()
        server.worker_count += 1
        return server


def release_server(server: ForkServer) -> None:
    """Close the server after its last worker: at once, or if it is shared, after the idle timeout."""
    with _lock:
        server.worker_count -= 1
        if server.worker_count == 0 and _shared_servers.get(server.interpreter) is server:
            server.idle_timer = threading.Timer(_IDLE_TIMEOUT_SECONDS, _close_if_idle, [server])
            server.idle_timer.daemon = True
            server.idle_timer.start()
        else:
            _close_if_idle(server)


def _close_if_idle(server: ForkServer) -> None:
    with _lock:
        if server.worker_count == 0:
            if _shared_servers.get(server.interpreter) is server:
                del _shared_servers[server.interpreter]
            server.close()


@atexit.register
def _close_idle_servers() -> None:
    for server in list(_shared_servers.values()):
        _close_if_idle(server)
