"""The calls that both toolkits share. Those that reach a board have not been run against a real one."""

import os
from typing import Any, Dict, List

import numpy as np

NO_BOARDS = "YOLO2RKNN_NO_BOARDS"
"""While this variable is set, the toolkit is never asked to look for a board. The tests set it."""


def check_status(call: str, status: Any) -> None:
    """Raise RuntimeError for a nonzero status. Some toolkit calls return one instead of raising."""
    if status != 0:
        raise RuntimeError(f"{call} returned {status}")


def convert_outputs(outputs: Any) -> List[np.ndarray]:
    """Return the result of `inference` as float32 arrays."""
    if outputs is None:
        raise RuntimeError("inference returned nothing")
    return [np.asarray(output, np.float32) for output in outputs]


class BoardCalls:
    """The part of a worker that runs a saved file on a board."""

    rknn: Any = None

    def list_devices(self) -> List[str]:
        self._start_for_boards()
        over_adb, over_ntb = self.rknn.list_devices()
        return [*over_adb, *over_ntb]

    def connect(self, path: str, runtime: Dict[str, Any]) -> None:
        """`runtime` holds the arguments of `init_runtime`, which loads the file onto the board."""
        self._start_for_boards()
        check_status("load_rknn", self.rknn.load_rknn(path))
        check_status("init_runtime", self.rknn.init_runtime(**runtime))

    def disconnect(self) -> None:
        """Otherwise the board's server may stay busy with this model."""
        if self.rknn is not None:
            self.rknn.release()
            self.rknn = None

    def get_versions(self) -> str:
        return str(self.rknn.get_sdk_version())

    def eval_perf(self, **options: Any) -> None:
        self.rknn.eval_perf(is_print=True, **options)

    def measure_memory(self) -> int:
        total = self.rknn.eval_memory(is_print=False)["total_memory"]
        return int(total["maximum_allocation"] if isinstance(total, dict) else total)

    def _start_for_boards(self) -> None:
        from rknn.api import RKNN  # noqa: TID251

        if os.environ.get(NO_BOARDS):
            raise RuntimeError(f"{NO_BOARDS} forbids looking for a board")
        self.disconnect()
        self.rknn = RKNN(verbose=False)
