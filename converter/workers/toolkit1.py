"""Calls rknn-toolkit 1.7, in a process of its own whose working directory is scratch space.

Written from Rockchip's manuals. It has not yet been run against the real toolkit.
"""

from pathlib import Path
from typing import Any, Dict, List, Optional

import numpy as np
from toolkit_common import BoardCalls, check_status, convert_outputs

_QUANTIZATION_FIELDS = ("min_value", "max_value", "zero_point", "scale")


class Worker(BoardCalls):  # type: ignore[misc]  # mypy cannot follow a script's import of its sibling.
    """The calls that yolo2rknn can make."""

    def _create_session(self, options: Optional[Dict[str, Any]], load: bool) -> None:
        from rknn.api import RKNN  # noqa: TID251

        self.rknn = RKNN(verbose=False)
        if options is not None:
            self.rknn.config(**options)  # Returns None, not a status.
        if load:
            check_status("load_onnx", self.rknn.load_onnx(model="model.onnx"))

    def _export_and_release(self, path: str) -> None:
        check_status("export_rknn", self.rknn.export_rknn(path))
        self.rknn.release()

    def build(self, options: Dict[str, Any], dataset: str, path: str, precompile: bool) -> None:
        self._create_session(options, load=True)
        extra = {"pre_compile": True} if precompile else {}
        check_status("build", self.rknn.build(do_quantization=True, dataset=dataset, **extra))
        self._export_and_release(path)

    def calibrate(self, options: Dict[str, Any], dataset: str) -> Dict[str, Dict[str, float]]:
        """Return the quantization parameters in each entry of the hybrid config, and prepare `compile`."""
        from ruamel.yaml import YAML

        self._create_session(options, load=True)
        check_status("hybrid_quantization_step1", self.rknn.hybrid_quantization_step1(dataset=dataset))
        self.rknn.release()
        (self.config_file,) = Path().glob("*.quantization.cfg")  # Named after the graph, not the file.
        self.yaml = YAML()
        self.config = self.yaml.load(self.config_file)
        return {
            str(key): {
                name: float(np.ravel(entry[name])[0])
                for name in _QUANTIZATION_FIELDS
                if entry.get(name) is not None
            }
            for key, entry in self.config["quantize_parameters"].items()
            if entry.get("scale")  # A layer that is not quantized has none.
        }

    def compile(
        self,
        options: Dict[str, Any],
        edits: Dict[str, Dict[str, float]],
        dataset: str,
        path: str,
        precompile: bool,
    ) -> None:
        for key, fields in edits.items():
            entry = self.config["quantize_parameters"][key]
            for field, value in fields.items():
                entry[field] = [value] if isinstance(entry.get(field), list) else value
        self.config["customized_quantize_layers"] = {}  # Step 1 suggests 16-bit layers, which are slow.
        self.yaml.dump(self.config, self.config_file)
        stem = self.config_file.name[: -len(".quantization.cfg")]
        self._create_session(options, load=False)
        extra = {"pre_compile": True} if precompile else {}
        status = self.rknn.hybrid_quantization_step2(
            model_input=stem + ".json",
            data_input=stem + ".data",
            model_quantization_cfg=self.config_file.name,
            dataset=dataset,
            **extra,
        )
        check_status("hybrid_quantization_step2", status)
        self._export_and_release(path)

    def start_simulator(self, path: str) -> None:
        self._create_session(None, load=False)
        check_status("load_rknn", self.rknn.load_rknn(path))
        check_status("init_runtime", self.rknn.init_runtime())  # A target would mean a connected board.

    def infer(self, pixels: np.ndarray) -> List[np.ndarray]:
        return convert_outputs(
            self.rknn.inference(inputs=[pixels.copy()], data_type="uint8", data_format="nhwc")
        )
