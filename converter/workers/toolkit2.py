"""Calls rknn-toolkit2, in a process of its own whose working directory is scratch space."""

from pathlib import Path
from typing import Any, Dict, List

import numpy as np
from rknn.api import RKNN  # noqa: TID251
from ruamel.yaml import YAML
from toolkit_common import BoardCalls, check_status, convert_outputs

_CONFIG = Path("model.quantization.cfg")


class Worker(BoardCalls):  # type: ignore[misc]  # mypy cannot follow a script's import of its sibling.
    """The calls that yolo2rknn can make."""

    def _load_model(self, options: Dict[str, Any], verbose: bool = False) -> None:
        self.rknn = RKNN(verbose=verbose)
        check_status("config", self.rknn.config(**options))
        check_status("load_onnx", self.rknn.load_onnx(model="model.onnx"))

    def calibrate(self, options: Dict[str, Any], dataset: str) -> Dict[str, List[float]]:
        """Return the toolkit's range for each 8-bit tensor, and write the files that `compile` needs."""
        self._load_model(options)
        check_status("hybrid_quantization_step1", self.rknn.hybrid_quantization_step1(dataset=dataset))
        self.rknn.release()
        self.config = YAML(typ="safe").load(_CONFIG)
        return {
            name: [entry["min"][0], entry["max"][0]]
            for name, entry in self.config["quantize_parameters"].items()
            if entry["dtype"] != "int32" and len(entry["min"]) == 1
        }

    def compile(self, ranges: Dict[str, List[float]], float16: List[str], verbose: bool) -> None:
        """Only `min` and `max` may be edited; the toolkit derives the scale from them."""
        for name, (low, high) in ranges.items():
            self.config["quantize_parameters"][name].update(min=[low], max=[high])
        self.config["custom_quantize_layers"] = dict.fromkeys(float16, "float16")
        YAML(typ="safe").dump(self.config, _CONFIG)
        self.rknn = RKNN(verbose=verbose)
        status = self.rknn.hybrid_quantization_step2(
            model_input="model.model", data_input="model.data", model_quantization_cfg=str(_CONFIG)
        )
        check_status("hybrid_quantization_step2", status)

    def compile_float(self, options: Dict[str, Any], verbose: bool) -> None:
        self._load_model(options, verbose)
        check_status("build", self.rknn.build(do_quantization=False))

    def export(self, path: str) -> None:
        check_status("export_rknn", self.rknn.export_rknn(path))

    def start_simulator(self) -> None:
        check_status("init_runtime", self.rknn.init_runtime())

    def infer(self, pixels: np.ndarray) -> List[np.ndarray]:
        return convert_outputs(self.rknn.inference(inputs=[pixels[None].copy()], data_format="nhwc"))
