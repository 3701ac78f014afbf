"""A strict double of the calls that rknn-toolkit2 makes to a board, from Rockchip's API reference.

It cannot read a real file, so it runs the emulator on the recipe beside it.
"""

from pathlib import Path

import double_board
import numpy as np

from converter.backends.emulator import open_emulator
from converter.runtime.spec import Preprocessing
from converter.schemas.manifest import Manifest

LAYERS = """\
----------------------------------------------------------------------------------------------
ID   OpType         DataType Target InputShape  Cycles(DDR/NPU/Total)  Time(us) RW(KB) FullName
----------------------------------------------------------------------------------------------
1    InputOperator  INT8     CPU    \\           0/0/0                  15       0      InputOperator:images
2    ConvLeakyRelu  INT8     NPU    (1,3,8,8)   762/921/921            1990     1204   Conv:conv0
----------------------------------------------------------------------------------------------
Total Operator Elapsed Per Frame Time(us): 2005"""


class RKNN:
    def __init__(self, verbose=False, verbose_file=None):
        self.folder = self.board = None

    def list_devices(self):
        return double_board.list_devices()

    def load_rknn(self, path):
        assert Path(path).read_bytes().startswith(b"RKNN")
        self.folder = Path(path).resolve().parent
        return 0

    def init_runtime(self, target=None, device_id=None, perf_debug=False, eval_mem=False, async_mode=False):
        assert target, "its simulator cannot run a saved file"
        self.manifest = Manifest.load(self.folder)
        self.perf_debug, self.eval_mem = perf_debug, eval_mem
        self.board = double_board.connect(target, device_id, [self.manifest.target])
        if not self.board:
            return -1
        tensor = self.manifest.input
        spec = Preprocessing(size_wh=(tensor.width, tensor.height), mean=tensor.mean, std=tensor.std)
        self.run = open_emulator(self.folder / "recipe", spec)
        return 0

    def inference(self, inputs, data_format=None, inputs_pass_through=None):
        (pixels,) = inputs
        assert (data_format, pixels.dtype, pixels.ndim) == ("nhwc", np.uint8, 4)
        return self.board.answer(self.run(pixels[0]))

    def get_sdk_version(self):
        return self.board.versions("2.5.0")

    def eval_perf(self, is_print=True, fix_freq=True):
        assert not fix_freq, "would change the board's clocks"
        assert not self.eval_mem, "would be slowed"
        assert not (self.perf_debug and self.board.state == "mute")
        text = LAYERS if self.perf_debug else "Total Time(us): 1750\nFPS: 571.43"
        if is_print:
            print(text)
        return text

    def eval_memory(self, is_print=True):
        assert self.eval_mem
        return {"weight_memory": 3000, "internal_memory": 1500, "other_memory": 500, "total_memory": 5000}

    def release(self):
        self.__init__()
