"""A strict double of rknn-toolkit 1.7, from Rockchip's manuals. It runs on Python 3.6.

It takes only documented arguments, with their documented defaults, gives the documented return values, and
rejects what the manuals say fails. Its arithmetic is written apart from the product's emulator.
DOUBLE_VERSION is the release that it plays, and DOUBLE_FAULT makes it misbehave.
"""

import json
import os
import re
import signal
from pathlib import Path

import double_board
import numpy as np
import onnx
from PIL import Image
from ruamel.yaml import YAML

from . import arithmetic, hybrid

VERSION = os.environ["DOUBLE_VERSION"]
FAULT = os.environ.get("DOUBLE_FAULT")

SIMULATED_LAYERS = """\
Layer ID     Name                                  Time(us)
3           convolution.relu.pooling.layer2_2            238
4           pooling.layer2_3                          240
Total Time(us): 478
FPS(600MHz): 1569.04
FPS(800MHz): 2092.05"""
BOARD_LAYERS = """\
Layer ID     Name                           Operator          Uid  Time(us)
2           Conv_conv0_1_2                  CONVOLUTION       1    1990
8           Conv_conv1_24_0                 RESHUFFLE         24   444
                                            CONVOLUTION
Total Time(us): 2434
FPS: 410.85"""


class RKNN:
    def __init__(self, verbose=False, verbose_file=None):
        self.settings = self.model = self.built = self.run = self.board = None

    def config(
        self,
        *,
        batch_size=100,
        mean_values=None,
        std_values=None,
        epochs=-1,
        reorder_channel=None,
        quantized_dtype="asymmetric_quantized-u8",
        quantized_algorithm="normal",
        mmse_epoch=3,
        optimization_level=3,
        target_platform=None,
        quantize_input_node=False,
    ):
        assert self.model is None, "config comes before loading"
        assert quantized_algorithm in ("normal", "mmse", "kl_divergence")
        assert reorder_channel in (None, "0 1 2", "2 1 0")
        assert set(target_platform or ()) <= {"rv1126", "rv1109", "rk1808"}
        assert np.shape(mean_values) == np.shape(std_values) in ((1, 1), (1, 3)), "one list for each input"
        assert reorder_channel is None or len(mean_values[0]) == 3, "has no three channels to order"
        assert batch_size <= 16, "runs out of memory"
        self.settings = {
            "target": target_platform or ["rk1808"],
            "mean": mean_values[0],
            "std": std_values[0],
            "swap": reorder_channel == "2 1 0",
            "algorithm": quantized_algorithm,
        }

    def load_onnx(self, model, inputs=None, input_size_list=None, outputs=None):
        loaded = onnx.load(model)
        graph = loaded.graph
        names = [name for node in graph.node for name in (node.name, *node.output)]
        if (
            self.settings is None
            or FAULT == "status"
            or loaded.ir_version > 6
            or [opset.version for opset in loaded.opset_import] != [11]
            or len(graph.input) != 1
            or not all(dim.dim_value for dim in graph.input[0].type.tensor_type.shape.dim)
            or not all(re.fullmatch(r"[A-Za-z]\w*", name) for name in names)
        ):
            return -1
        self.model = loaded
        return 0

    def _compute_ranges(self, dataset):
        _, channels, *size = [dim.dim_value for dim in self.model.graph.input[0].type.tensor_type.shape.dim]
        images = []
        for line in Path(dataset).read_text().splitlines():
            (file,) = line.split(" ")
            images.append(np.atleast_3d(Image.open(file)))
            assert list(images[-1].shape) == [*size, channels], "would be stretched or recoloured"
        return arithmetic.observe_ranges(self.model, images, self.settings)

    def _finish_build(self, ranges, pre_compile, loadable=True):
        if FAULT == "segfault":
            os.kill(os.getpid(), signal.SIGSEGV)
        if pre_compile and VERSION != "1.7.3":
            return -1
        self.built = dict(self.settings, ranges=ranges, precompiled=pre_compile, loadable=loadable)
        return 0

    def build(self, do_quantization=True, dataset="dataset.txt", pre_compile=False):
        assert do_quantization, "float is not 8-bit"
        return self._finish_build(self._compute_ranges(dataset), pre_compile)

    def hybrid_quantization_step1(self, dataset):
        stem = self.model.graph.name
        onnx.save(self.model, f"{stem}.data")
        Path(f"{stem}.json").write_text("{}")
        parameters = hybrid.make_entries(self.model, self._compute_ranges(dataset), FAULT)
        suggested = {next(iter(parameters))[1:-5]: "dynamic_fixed_point-i16"}
        yaml = YAML()
        yaml.version = (1, 2)
        yaml.dump(
            {"customized_quantize_layers": suggested, "quantize_parameters": parameters},
            Path(f"{stem}.quantization.cfg"),
        )
        return 0

    def hybrid_quantization_step2(
        self, model_input, data_input, model_quantization_cfg, dataset, pre_compile=False
    ):
        assert self.model is None and self.settings, "needs a new object, configured again"
        assert Path(model_input).exists() and Path(dataset).exists()
        self.model = onnx.load(data_input)
        config = YAML(typ="safe").load(Path(model_quantization_cfg))
        assert config["customized_quantize_layers"] == {}, "the suggested 16-bit layers would apply"
        if FAULT == "recalculates":
            return self._finish_build(self._compute_ranges(dataset), pre_compile)
        ranges, biases_agree = hybrid.read(self.model, config["quantize_parameters"], FAULT)
        return self._finish_build(ranges, pre_compile, biases_agree)

    def export_rknn(self, export_path):
        Path(export_path).write_bytes(
            json.dumps(self.built).encode() + b"\n" + self.model.SerializeToString()
        )
        return 0

    def load_rknn(self, path, load_model_in_npu=False):
        header, model = Path(path).read_bytes().split(b"\n", 1)
        self.built, self.model = json.loads(header.decode()), onnx.load_from_string(model)
        return 0

    def list_devices(self):
        return double_board.list_devices()

    def init_runtime(self, target=None, device_id=None, perf_debug=False, eval_mem=False, async_mode=False):
        self.perf_debug, self.eval_mem = perf_debug, eval_mem
        if not self.built["loadable"]:
            print("E Exception: RKNN init failed. error code: RKNN_ERR_MODEL_INVALID")
            return -1
        if target is not None:
            self.board = double_board.connect(target, device_id, self.built["target"])
        if not (self.board if target else VERSION == "1.7.3" and not self.built["precompiled"]):
            return -1
        self.run = arithmetic.create_quantized_runner(self.model, self.built)
        return 0

    def inference(self, inputs, data_type="uint8", data_format="nhwc", inputs_pass_through=None):
        (pixels,) = inputs
        assert (data_type, data_format, pixels.dtype, pixels.ndim) == ("uint8", "nhwc", np.uint8, 3)
        outputs = None if FAULT == "none" else self.run(pixels)[::-1]  # The order is not promised.
        return self.board.answer(outputs) if self.board else outputs

    def get_sdk_version(self):
        return self.board.versions(VERSION)

    def eval_perf(self, is_print=True, loop_cnt=1):
        """What it returns is not documented."""
        assert self.run and is_print and not self.eval_mem
        if not self.board:
            print(SIMULATED_LAYERS)
        elif self.perf_debug:
            assert self.board.state != "mute"
            print(BOARD_LAYERS)
        else:
            print("Average inference Time(us): 1750.00\nFPS: 571.43")

    def eval_memory(self, is_print=True):
        assert self.board and self.eval_mem
        return {"total_memory": {"maximum_allocation": 5000, "total_allocation": 9000}}

    def release(self):
        self.__init__()
