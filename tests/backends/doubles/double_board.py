"""The boards that both doubles are connected to. It runs on Python 3.6, and opens no device or socket.

DOUBLE_BOARDS lists them as ID:CHIP:STATE. A state is ok, no_server, old_driver, mute (it reports no time by
layer), noisy, or unplugN and hangN, which strike after N frames. Each frame adds a byte to DOUBLE_FRAMES.
"""

import os
import time
from pathlib import Path

if os.environ.get("DOUBLE_FAULT") != "guarded":
    # Only a fake lifts the tests' ban, so it holds if the real toolkit is ever imported in its place.
    os.environ.pop("YOLO2RKNN_NO_BOARDS", None)


def read_boards():
    return {spec.split(":")[0]: spec.split(":")[1:] for spec in os.environ.get("DOUBLE_BOARDS", "").split()}


def list_devices():
    return list(read_boards()), []


def connect(target, device_id, built_for):
    """The board, or None after the lines that the real toolkits log."""
    assert device_id in read_boards(), "would pick a board by itself"
    chip, state = read_boards()[device_id]
    code = {"no_server": "DEVICE_UNAVAILABLE", "old_driver": "MODEL_INVALID"}.get(state)
    if chip != target or chip not in built_for:
        code = "TARGET_PLATFORM_UNMATCH"
    if code:
        print("E Catch exception when init runtime!")
        print(f"E Exception: RKNN init failed. error code: RKNN_ERR_{code}")
        return None
    return Board(state)


class Board:
    def __init__(self, state):
        self.state, self.frames = state, 0

    def answer(self, outputs):
        self.frames += 1
        if self.state.startswith("unplug") and self.frames > int(self.state[6:]):
            return None
        if self.state.startswith("hang") and self.frames > int(self.state[4:]):
            time.sleep(600)
        with Path(os.environ["DOUBLE_FRAMES"]).open("a") as file:
            file.write(".")
        return [output - 3 for output in outputs] if self.state == "noisy" else outputs

    def versions(self, release):
        rule = "=" * 46
        return f"{rule}\nRKNN VERSION:\n    API: {release} (566a9b6)\n    DRV: {release} (566a9b6)\n{rule}\n"
