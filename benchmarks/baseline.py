"""The conventional Keras export: tf2onnx without its optimizers, then ONNX Runtime's basic level.

Run as `python -m benchmarks.baseline MODEL.h5 OUT.onnx SIZE`. It checks nothing against the source.
"""

import json
import sys
from pathlib import Path


def convert_with_tf2onnx(model_path: Path, destination: Path, size: int) -> None:
    """Write ONNX with an NCHW input called `images`, and raw NHWC heads in the Keras model's order."""
    import h5py
    import onnxruntime
    import tensorflow as tf
    import tf2onnx
    import tf_keras

    with h5py.File(model_path) as file:
        stored = json.loads(file.attrs["model_config"])
    config = stored["config"]
    names = [layer["name"] for layer in config["layers"]]
    if heads := sorted(name for name in names if name.startswith("predict_conv")):
        # A training checkpoint loads only after its loss layers are removed.
        config["input_layers"] = config["input_layers"][:1]
        config["output_layers"] = [[name, 0, 0] for name in heads]
        config["layers"] = config["layers"][: max(map(names.index, heads)) + 1]
    model = tf_keras.Model.from_config(config)
    model.load_weights(model_path, by_name=True)
    converted, _ = tf2onnx.convert.from_keras(
        model,
        [tf.TensorSpec((1, size, size, 3), name="images")],
        opset=13,  # Earlier ones get a Resize mode that Rockchip's toolkit refuses.
        inputs_as_nchw=["images:0"],
        optimizers={},
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(destination)
    onnxruntime.InferenceSession(converted.SerializeToString(), options, providers=["CPUExecutionProvider"])


if __name__ == "__main__":
    convert_with_tf2onnx(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
