"""The reference for TFLite: its own interpreter on the file's own operators, up to the heads."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf  # noqa: TID251

from converter.frontends.image_input import from_nchw, to_nchw


def run(
    images: np.ndarray, directory: Path, layouts: Mapping[str, Sequence[int]]
) -> tuple[str, list[np.ndarray]]:
    interpreter = tf.lite.Interpreter(str(directory / "cut.tflite"))
    (image,) = interpreter.get_input_details()
    pixels = from_nchw(images, layouts[image["name"]]).astype(image["dtype"])
    interpreter.resize_tensor_input(image["index"], pixels.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(image["index"], pixels)
    interpreter.invoke()
    outputs = [interpreter.get_tensor(head["index"]) for head in interpreter.get_output_details()]
    return f"TFLite {tf.__version__}", to_nchw(outputs, layouts)
