"""The one kind of worker process. It serves both toolkits and the model readers."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from converter.common import errors
from converter.common.error_codes import ErrorCode
from converter.common.errors import ToolError
from converter.environments.fork_server import Interpreter, acquire_server, release_server
from converter.workers.protocol import read_message, write_message

DEFAULT_TIMEOUT_SECONDS = 3600
_SHUTDOWN_TIMEOUT_SECONDS = 3
_KILL_TIMEOUT_SECONDS = 30


class WorkerProcess:
    """Calls the functions of one module in another process, which has its own working directory and log.

    The libraries that run there print freely, write into the working directory and can segfault. The process
    is killed when it is closed or when this process dies.
    """

    description = "The worker"
    """The subject of error messages."""

    def __init__(self, interpreter: Interpreter, module: str, scratch: Path, log_directory: Path) -> None:
        prefix = module.rpartition(".")[2]
        self.directory = Path(tempfile.mkdtemp(prefix=f"{prefix}-", dir=scratch)).absolute()
        log_directory.mkdir(parents=True, exist_ok=True)
        self.log_path = log_directory / f"{self.directory.name}.log"
        self.timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
        self.shutdown_call: str | None = None
        """A call to attempt before the process is killed."""
        self.keep_directory = False
        self._has_failed = self._is_closed = False
        self._exit_code: int | None = None
        self._kill_lock = threading.Lock()
        self._server = acquire_server(interpreter)
        (self._socket, call_end), (self._status, status_end) = socket.socketpair(), socket.socketpair()
        self._reader, self._writer = self._socket.makefile("rb"), self._socket.makefile("wb")
        variables = self._server.get_changed_variables() | {"TMPDIR": str(self.directory)}
        setup = {"module": module, "directory": self.directory, "variables": variables}
        with call_end, status_end, self.log_path.open("ab") as log, suppress(ConnectionError):
            # If the server has already exited, the first call reports that.
            self._server.request_fork([call_end.fileno(), status_end.fileno(), log.fileno()])
            write_message(self._writer, setup)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Return the result of the worker's function `name`. Raise ToolError if it fails or times out."""
        try:
            self._socket.settimeout(self.timeout_seconds)
            write_message(self._writer, {"name": name, "args": args, "kwargs": kwargs})
            reply = read_message(self._reader)
        except (EOFError, OSError, ValueError) as error:
            raise self._create_connection_error(name, error) from None
        if "product_error" in reply:
            class_name, arguments = reply["product_error"]
            raise getattr(errors, class_name, errors.InputError)(*arguments)
        if "error" in reply:
            raise self.create_error(f"failed in {name}: {reply['error'].rstrip('.')}")
        return reply["result"]

    def create_error(self, problem: str) -> ToolError:
        """Return the error for `problem`, a predicate such as "crashed in build", and keep the log."""
        self._has_failed = True
        remedy = t"Its log is {self.log_path}. docs/troubleshooting.md lists the known causes."
        return ToolError(t"{self.description} {problem}.", remedy, ErrorCode.WORKER_FAILED)

    def close(self) -> None:
        """Kill the process and its children. The log is kept only after a failure."""
        with self._kill_lock:
            if self._is_closed:
                return
            self._is_closed = True
        if self.shutdown_call and self._exit_code is None:
            with suppress(OSError):
                self._socket.settimeout(_SHUTDOWN_TIMEOUT_SECONDS)
                write_message(self._writer, {"name": self.shutdown_call, "args": [], "kwargs": {}})
                self._socket.recv(1, socket.MSG_PEEK)
        self._kill_process()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        for resource in (self._writer, self._reader, self._socket, self._status):
            with suppress(OSError):
                resource.close()
        release_server(self._server)
        if not self._has_failed:
            self.log_path.unlink(missing_ok=True)
        if not self.keep_directory:
            shutil.rmtree(self.directory, ignore_errors=True)

    def _kill_process(self) -> int:
        """Return the exit code. A worker that the server has yet to fork is killed later, without a wait."""
        with self._kill_lock:
            if self._exit_code is None:
                self._exit_code = -signal.SIGKILL
                with suppress(OSError, ValueError):
                    self._status.shutdown(socket.SHUT_WR)
                    if self._status.recv(1, socket.MSG_DONTWAIT):
                        self._status.settimeout(_KILL_TIMEOUT_SECONDS)
                        self._exit_code = os.waitstatus_to_exitcode(int(self._status.recv(16)))
            return self._exit_code

    def _create_connection_error(self, name: str, error: Exception) -> ToolError:
        exit_code = self._kill_process()
        if self._is_closed:
            return ToolError("The run was stopped.", "Run it again; it resumes.", ErrorCode.INTERRUPTED)
        if isinstance(error, TimeoutError):
            return self.create_error(f"timed out in {name} after {self.timeout_seconds:g} s")
        if exit_code == -signal.SIGKILL:  # Possibly because the server crashed on an import.
            with suppress(subprocess.TimeoutExpired):
                exit_code = self._server.process.wait(timeout=0.5)
                with self.log_path.open("ab") as log:
                    log.write(self._server.read_output())
        reason = signal.strsignal(-exit_code) if exit_code < 0 else f"exit status {exit_code}"
        return self.create_error(f"crashed in {name} ({reason})")
