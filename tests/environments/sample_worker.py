"""A worker for test_worker.py."""

import ctypes
import os
import subprocess
import time


def echo_value(value):
    return value


def get_variable(name):
    return os.environ.get(name)


def get_process_ids():
    return os.getpid(), os.getppid()


def start_grandchild():
    return subprocess.Popen(["sleep", "60"]).pid


def wait_seconds(seconds):
    time.sleep(seconds)


def raise_type_error():
    raise TypeError("wrong type")


def trigger_segfault():
    print("last words", flush=True)
    ctypes.string_at(0)
