"""The toolkit calls of benchmarks/vendor.py, with Rockchip's defaults. Runs in the toolkit's Python."""

from typing import Any

import numpy as np
from rknn.api import RKNN


class Worker:
    def build(self, algorithm: str, **options: Any) -> None:
        self.rknn = RKNN(verbose=True)
        self.rknn.config(
            target_platform="rv1126b",
            quantized_algorithm="normal" if algorithm == "auto_hybrid" else algorithm,
            disable_rules=["fuse_exmatmul_add_mul_exsoftmax13_exmatmul_to_sdpa"],  # It crashes on YOLO11.
            **options,
        )
        if (
            self.rknn.load_onnx("zoo.onnx")
            or self.rknn.build(dataset="images.txt", auto_hybrid=algorithm == "auto_hybrid")
            or self.rknn.export_rknn("model.rknn")
        ):
            raise RuntimeError("a toolkit call returned a nonzero status")

    def start_simulator(self) -> None:
        self.rknn.init_runtime()

    def infer(self, pixels: np.ndarray) -> list[np.ndarray]:
        return self.rknn.inference([pixels[None].copy()], data_format="nhwc")
