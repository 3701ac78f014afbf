"""Choosing a connected board, and diagnosing connection errors. It imports no NumPy."""

from pathlib import Path

from converter.common.error_codes import ErrorCode
from converter.common.errors import ToolError
from converter.environments.toolkits import ToolkitInstallation
from converter.targets import Target

BOARD_TIMEOUT_SECONDS = 180
"""A toolkit may block indefinitely after the cable is disconnected."""

_UPDATE = "Update the board's NPU runtime, rknn_server and driver to the toolkit's release, and restart it."
_CHECK_CHIP = "Check which chip the board has: the RV1126 and the RV1126B are two (docs/chips.md)."
_START_SERVER = (
    "Run restart_rknn.sh on the board, and check the cable. A board with the mini driver has no "
    "rknn_server: run `detect --selftest` from board/ on it instead."
)
_TOO_OLD = ("its runtime or driver is too old", _UPDATE)
_FAULTS = {
    "RKNN_ERR_TARGET_PLATFORM_UNMATCH": ("it is another chip", f"{_CHECK_CHIP} Choose one with --device."),
    "RKNN_ERR_DEVICE_UNMATCH": _TOO_OLD,
    "RKNN_ERR_INCOMPATILE_PRE_COMPILE_MODEL": _TOO_OLD,
    "RKNN_ERR_INCOMPATILE_OPTIMIZATION_LEVEL_VERSION": _TOO_OLD,
    "RKNN_ERR_MODEL_INVALID": ("its driver is too old, or it is another chip", f"{_UPDATE} {_CHECK_CHIP}"),
    "RKNN_ERR_DEVICE_UNAVAILABLE": ("no rknn_server answers on it", _START_SERVER),
    "ERROR_PIPE": ("no rknn_server answers on it", _START_SERVER),
}
"""A cause and a remedy for each error code of Rockchip's runtime. The toolkits give it only in their logs."""


def find_board(
    toolkit: ToolkitInstallation, target: Target, device: str | None, scratch: Path, logs: Path
) -> str:
    """Return `device` if it is connected; with no `device`, the ID of the only connected board."""
    from converter.backends.process import ToolkitProcess

    with ToolkitProcess(toolkit, scratch, logs) as process:
        process.timeout_seconds = BOARD_TIMEOUT_SECONDS
        connected: list[str] = process.call("list_devices")
    chip = target.name
    if not connected:
        raise ToolError(
            t"No board is connected, so the {chip} file cannot be run on one.",
            "Connect its USB OTG port, or run `adb connect ADDRESS`, until `adb devices` lists it. In a "
            "container, pass /dev/bus/usb in and stop the host's adb server.",
            ErrorCode.BOARD_UNAVAILABLE,
        )
    if device in connected or (device is None and len(connected) == 1):
        return device or connected[0]
    cause = t"No board {device!r} is connected." if device else t"Several boards are connected."
    choices = ", ".join(connected)
    raise ToolError(cause, t"Choose the {chip} with --device, from: {choices}.", ErrorCode.BOARD_UNAVAILABLE)


def create_load_error(target: Target, device: str, log: Path) -> ToolError:
    """Return the error for a board that did not load the file, from the toolkit's log."""
    chip, text = target.name, log.read_text(errors="replace")
    unknown = ("the toolkit gave no known reason", f"{_CHECK_CHIP} {_START_SERVER} {_UPDATE}")
    cause, remedy = next((fault for code, fault in _FAULTS.items() if code in text), unknown)
    return ToolError(
        t"The board {device} did not load the {chip} file: {cause}.",
        remedy + f" The toolkit's log is {log}.",
        ErrorCode.BOARD_UNAVAILABLE,
    )
