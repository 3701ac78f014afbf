"""Running a model in the canonical form on ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnxruntime

from converter.runtime.preprocessing import normalize_pixels
from converter.runtime.spec import Preprocessing


class OnnxRunner:
    """Maps preprocessed pixels to the model's outputs. It is thread-safe."""

    def __init__(self, model: Path | bytes, spec: Preprocessing, threads: int = 1) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
        # Emulated rounding steps must stay as written: ONNX Runtime's own 8-bit kernels round otherwise.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._input = self._session.get_inputs()[0].name
        self._spec = spec

    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        return self.run(normalize_pixels(pixels, self._spec))

    def run(self, normalized: np.ndarray) -> list[np.ndarray]:
        return self._session.run(None, {self._input: normalized})
