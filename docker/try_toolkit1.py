"""Build, precompile and simulate a one-layer model with rknn-toolkit 1.7.3, in a temporary directory.

Importing the toolkit proves little: it loads torch and TensorFlow, and calls gcc, only when it needs them.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from rknn.api import RKNN

PIXELS = np.random.RandomState(0).randint(0, 256, (16, 16, 3), np.uint8)


def check_status(step: str, status: int) -> None:
    if status != 0:
        sys.exit(f"The toolkit's {step} returned {status}.")


def write_inputs() -> None:
    """A convolution that gives the mean of the three colors, and one image."""
    graph = helper.make_graph(
        [helper.make_node("Conv", ["images", "weights"], ["mean"], name="conv0", kernel_shape=[1, 1])],
        "tiny",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, 16, 16])],
        [helper.make_tensor_value_info("mean", TensorProto.FLOAT, [1, 1, 16, 16])],
        [numpy_helper.from_array(np.full((1, 3, 1, 1), 1 / 3, np.float32), "weights")],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=6), "tiny.onnx"
    )
    Image.fromarray(PIXELS).save("image.png")
    Path("images.txt").write_text("image.png\n")


def build(path: str, precompile: bool) -> None:
    rknn = RKNN(verbose=False)
    rknn.config(
        target_platform=["rv1126"],
        mean_values=[[0, 0, 0]],
        std_values=[[255, 255, 255]],
        reorder_channel="0 1 2",
        batch_size=1,
    )
    check_status("load_onnx", rknn.load_onnx(model="tiny.onnx"))
    check_status("build", rknn.build(do_quantization=True, dataset="images.txt", pre_compile=precompile))
    check_status("export_rknn", rknn.export_rknn(path))
    rknn.release()


def simulate_model(path: str) -> np.ndarray:
    rknn = RKNN(verbose=False)
    check_status("load_rknn", rknn.load_rknn(path))
    check_status("init_runtime", rknn.init_runtime())  # With no target, it is the simulator.
    (output,) = rknn.inference(inputs=[PIXELS.copy()], data_type="uint8", data_format="nhwc")
    rknn.release()
    return output


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        write_inputs()
        build("plain.rknn", precompile=False)
        build("precompiled.rknn", precompile=True)
        error = np.abs(simulate_model("plain.rknn").reshape(16, 16) - PIXELS.mean(2) / 255).max()
    if not error < 0.02:
        sys.exit(f"The simulator's output is off by {error:.3f}.")
    print("rknn-toolkit builds, precompiles and simulates.")
