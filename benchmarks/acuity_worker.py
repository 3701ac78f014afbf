"""Runs in acuitylite's own Python 3.10, and answers the calls of benchmarks/acuity.py."""

from pathlib import Path
from typing import Any

import numpy as np
from acuitylib.interface.importer import OnnxLoader
from acuitylib.interface.inference import Inference
from acuitylib.interface.quantization import Quantization
from ruamel.yaml import YAML

_FIGURES = ("min_value", "max_value", "zero_point", "scale")


class Worker:
    """One model, quantized to per-tensor uint8. Inputs are normalized and NCHW."""

    def calibrate(self, *inputs: np.ndarray, model: str) -> dict[str, dict[str, float]]:
        """The figures of each tensor, under the same kind of keys as in toolkit 1.x's hybrid config."""
        self.model = OnnxLoader(model).load()
        self.quantization = Quantization(self.model)
        self.quantization.quantize(
            input_generator_func=lambda: ({"images": each} for each in inputs), iterations=len(inputs)
        )
        self.model.dump_quantize("model.quantize")
        entries = YAML(typ="safe").load(Path("model.quantize"))["quantize_parameters"]
        return {
            key: {name: float(np.ravel(entry[name])[0]) for name in _FIGURES if entry.get(name) is not None}
            for key, entry in entries.items()
            if entry.get("scale")
        }

    def start(self, edits: dict[str, dict[str, Any]]) -> None:
        for key, edit in edits.items():
            self.quantization.set_quant_params(
                key[1:], {"scale": edit["scale"], "zp": edit.get("zero_point", 0)}
            )
        self.inference = Inference(self.model)
        self.inference.build_session()

    def infer(self, normalized: np.ndarray) -> list[np.ndarray]:
        return [
            np.asarray(output, np.float32) for output in self.inference.run_session({"images": normalized})[1]
        ]
