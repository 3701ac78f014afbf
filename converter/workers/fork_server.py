"""Imports slow libraries once, then forks a worker for each request on the control socket.

Usage: fork_server.py CONTROL_FD SETTINGS_JSON

A request carries three descriptors: the worker's call socket, its status socket and its log. The server sends
one byte on the status socket once the worker runs. When the client closes that socket, or dies, the server
kills the worker's process group and sends its wait status.
"""

import array
import ctypes
import fcntl
import importlib
import json
import os
import select
import signal
import socket
import sys
import tempfile
import traceback
from contextlib import suppress
from typing import Any, Dict, List

from protocol import read_message, write_message

_PR_SET_PDEATHSIG = 1
_DESCRIPTOR_COUNT = 3
_libc = ctypes.CDLL(None)


def serve_forks(control: socket.socket) -> None:
    """Run until the control socket and every status socket are closed."""
    pids: Dict[socket.socket, int] = {}
    sockets = [control]
    while sockets:
        for ready in select.select(sockets, [], [])[0]:
            descriptors = _receive_descriptors(control) if ready is control else []
            if descriptors:
                call_fd, status_fd, log_fd = descriptors
                status = socket.socket(socket.AF_UNIX, fileno=status_fd)
                sockets.append(status)
                pids[status] = _fork_worker(call_fd, log_fd, sockets)
                with suppress(OSError):
                    status.send(b"\n")
                continue
            if ready in pids:
                wait_status = _kill_worker(pids.pop(ready))
                with suppress(OSError):
                    ready.send(b"%d" % wait_status)
            sockets.remove(ready)
            ready.close()


def _receive_descriptors(control: socket.socket) -> List[int]:
    descriptors = array.array("i")
    for _, _, data in control.recvmsg(1, socket.CMSG_SPACE(_DESCRIPTOR_COUNT * descriptors.itemsize))[1]:
        descriptors.frombytes(data)
    return list(descriptors)


def _fork_worker(call_fd: int, log_fd: int, server_sockets: List[socket.socket]) -> int:
    pid = os.fork()
    if pid:
        os.close(call_fd)
        os.close(log_fd)
        return pid
    try:
        os.setsid()
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        for server_socket in server_sockets:
            server_socket.close()
        os.dup2(log_fd, 1)
        os.dup2(log_fd, 2)
        os.set_inheritable(call_fd, False)
        _serve_calls(socket.socket(socket.AF_UNIX, fileno=call_fd).makefile("rwb"))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _kill_worker(pid: int) -> int:
    os.kill(pid, signal.SIGKILL)  # It may not have its own process group yet.
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    return os.waitpid(pid, 0)[1]


def _serve_calls(stream: Any) -> None:
    """Answer calls until the client disconnects.

    The first message names a module. A call names one of its functions or, if the module has a `Worker`
    class, a method of the one instance.
    """
    with suppress(EOFError):
        setup = read_message(stream)
        os.chdir(setup["directory"])
        for name, value in setup["variables"].items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})
        tempfile.tempdir = None
        module = importlib.import_module(setup["module"])
        worker = module.Worker() if hasattr(module, "Worker") else module
        while True:
            reply = _run_call(worker, read_message(stream))
            sys.stdout.flush()
            _libc.fflush(None)  # The compiler's layer table is in the C library's buffer.
            write_message(stream, reply)


def _run_call(worker: Any, request: Dict[str, Any]) -> Dict[str, Any]:
    try:
        return {"result": getattr(worker, request["name"])(*request["args"], **request["kwargs"])}
    except (Exception, SystemExit) as error:
        if hasattr(error, "remedy"):
            return {"product_error": [type(error).__name__, error.args]}
        traceback.print_exc()
        lines = str(error).strip().splitlines() or [""]
        return {"error": f"{type(error).__name__}: {lines[-1]}"}


def preload_modules(modules: List[str]) -> None:
    """Import `modules`, and terminate if the client dies meanwhile.

    Standard input is a pipe that the client never writes to, so SIGIO on it means end of file. A watchdog
    thread would not do: one that is still exiting at the fork can corrupt the dynamic loader.
    """
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([0], [], [], 0)[0]:
        sys.exit()
    for module in modules:
        with suppress(Exception):  # The worker's own import reports the error, in the worker's log.
            importlib.import_module(module)
    sys.stdout.flush()
    fcntl.fcntl(0, fcntl.F_SETFL, 0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)


def main() -> None:
    control, settings = socket.socket(socket.AF_UNIX, fileno=int(sys.argv[1])), json.loads(sys.argv[2])
    sys.path[:] = settings["sys_path"] or sys.path
    preload_modules(settings["preload"])
    serve_forks(control)
    os._exit(0)  # Unloading TensorFlow takes half a second.


if __name__ == "__main__":
    main()
