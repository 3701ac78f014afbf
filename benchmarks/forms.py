"""One set of YOLOv3 or YOLOv3-tiny weights, saved in every form that `convert` takes.

The network is built here with Keras's API, apart from the converter's own description of it.
Run as `python -m benchmarks.forms MODEL.h5 DIRECTORY FORM...`; without arguments it lists the forms.
"""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tensorflow as tf
import tf_keras

from benchmarks.seeded import ANCHORS
from converter.frontends.keras.archive import make_natural_sort_key
from converter.frontends.runners.openvino_model import import_openvino

SIZE = 416


class KerasYoloV3:
    """Built from the weights in a keras-yolo3 .h5; flat like that, or nested like yolov3-tf2."""

    def __init__(
        self, h5: Path, keras: Any = tf_keras, nested: bool = False, size: int | None = None
    ) -> None:
        with h5py.File(h5) as file:
            groups = [group for _, group in sorted(file["model_weights"].items(), key=_get_sort_key)]
            arrays = [[group[name][()] for name in group.attrs["weight_names"]] for group in groups]
        self.kernels = [layer for layer in arrays if len(layer) in (1, 2)]
        self.norms = [layer for layer in arrays if len(layer) == 4]
        self.keras, self.layers, self.nested = keras, keras.layers, nested
        self.cfg = [f"[net]\nwidth={SIZE}\nheight={SIZE}\nchannels=3"]
        self.darknet: list[np.ndarray] = []
        self.tiny = len(self.kernels) == 13
        image = keras.Input((size, size, 3))
        x, *stages = self._build_part(self._build_tiny_backbone if self.tiny else self._build_backbone, image)
        heads = []
        for number, (stage, route_index) in enumerate([(None, 0), *zip(stages, self.routes, strict=True)]):
            x = (
                self._build_part(self._build_neck, x)
                if stage is None
                else self._build_part(self._build_neck, x, stage, route=route_index)
            )
            heads.append(self._build_part(self._build_head, x, number=number))
        self.model = keras.Model(image, heads)

    def _build_part(self, build: Callable[..., Any], *inputs: Any, **settings: Any) -> Any:
        if not self.nested:
            return build(*inputs, **settings)
        part_inputs = [self.keras.Input(x.shape[1:]) for x in inputs]
        part = self.keras.Model(
            part_inputs if len(part_inputs) > 1 else part_inputs[0], build(*part_inputs, **settings)
        )
        return part(list(inputs) if len(part_inputs) > 1 else inputs[0])

    def _add_conv(self, x: Any, stride: int = 1) -> Any:
        weights = self.kernels.pop(0)
        size, _, _, filters = weights[0].shape
        head = len(weights) == 2
        if stride > 1:
            x = self.layers.ZeroPadding2D(((1, 0), (1, 0)))(x)
        conv = self.layers.Conv2D(filters, size, stride, "valid" if stride > 1 else "same", use_bias=head)
        x = conv(x)
        conv.set_weights(weights)
        self.cfg.append(f"[convolutional]\nfilters={filters}\nsize={size}\nstride={stride}\npad=1")
        self.cfg[-1] += "\nactivation=linear" if head else "\nactivation=leaky\nbatch_normalize=1"
        if head:
            self.darknet += [weights[1], weights[0].transpose(3, 2, 0, 1)]
            return x
        norm = self.layers.BatchNormalization()
        x = norm(x)
        gamma, beta, mean, variance = self.norms.pop(0)
        norm.set_weights([gamma, beta, mean, variance])
        # Darknet's epsilon is smaller than Keras's; the variance takes up the difference.
        self.darknet += [beta, gamma, mean, variance + 1e-3 - 1e-5, weights[0].transpose(3, 2, 0, 1)]
        return self.layers.LeakyReLU(0.1)(x)

    def _build_backbone(self, x: Any) -> list[Any]:
        x, stages, self.routes = self._add_conv(x), [], [61, 36]
        for repeats in (1, 2, 8, 8, 4):
            x = self._add_conv(x, stride=2)
            for _ in range(repeats):
                x = self.layers.Add()([x, self._add_conv(self._add_conv(x))])
                self.cfg.append("[shortcut]\nfrom=-3\nactivation=linear")
            stages.append(x)
        return stages[:1:-1]

    def _build_tiny_backbone(self, x: Any) -> list[Any]:
        stages, self.routes = [], [8]
        for stride in (2, 2, 2, 2, 2, 1):
            stages.append(self._add_conv(x))
            x = self.layers.MaxPooling2D(2, stride, "same")(stages[-1])
            self.cfg.append(f"[maxpool]\nsize=2\nstride={stride}")
        return [self._add_conv(x), stages[4]]

    def _build_neck(self, x: Any, stage: Any = None, route: int = 0) -> Any:
        if stage is not None:
            self.cfg.append("[route]\nlayers=-4")
            x = self.layers.Concatenate()([self.layers.UpSampling2D(2)(self._add_conv(x)), stage])
            self.cfg += ["[upsample]\nstride=2", f"[route]\nlayers=-1,{route}"]
        for _ in range(int(stage is None) if self.tiny else 5):
            x = self._add_conv(x)
        return x

    def _build_head(self, x: Any, number: int) -> Any:
        x = self._add_conv(self._add_conv(x))
        first, block = 3 * (len(self.routes) - number), x.shape[-1] // 3
        anchors = ",".join(map(str, np.ravel(ANCHORS)))
        self.cfg.append(f"[yolo]\nmask={first},{first + 1},{first + 2}\nanchors={anchors}\nnum=9")
        self.cfg[-1] += f"\nclasses={block - 5}"
        if self.nested and self.keras is tf_keras:
            return self.layers.Lambda(lambda y: tf.reshape(y, (-1, *tf.unstack(tf.shape(y)[1:3]), 3, block)))(
                x
            )
        return x


def _get_sort_key(item: tuple[str, Any]) -> list[Any]:
    return make_natural_sort_key(item[0])


def decode_heads(heads: list[Any]) -> tuple[Any, Any]:
    """Rough boxes and scores: enough to have decoding and NMS in a graph."""
    rows = tf.concat([tf.reshape(head, (tf.shape(head)[0], -1, 85)) for head in heads], axis=1)
    centers, sizes = tf.sigmoid(rows[..., :2]), tf.exp(rows[..., 2:4]) * 30
    boxes = tf.concat([centers - sizes / 2, centers + sizes / 2], axis=-1)
    return boxes, tf.sigmoid(rows[..., 4:5]) * tf.sigmoid(rows[..., 5:])


def _with_nms(model: Any) -> Any:
    @tf.function(input_signature=[tf.TensorSpec((None, SIZE, SIZE, 3), name="input")])
    def detect(images: Any) -> Any:
        boxes, scores = decode_heads(model(images, training=False))
        return tf.image.combined_non_max_suppression(boxes[:, :, None], scores, 100, 100)._asdict()

    return detect


def _write_saved_model(h5: Path, path: Path) -> None:
    # A plain module is saved in seconds, where Keras would trace every layer on its own.
    model, module = KerasYoloV3(h5, nested=True).model, tf.Module()
    module.weights = list(model.variables)
    tf.saved_model.save(module, str(path), signatures=_with_nms(model))


def _freeze_graph(function: Any) -> Any:
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    return convert_variables_to_constants_v2(function.get_concrete_function()).graph.as_graph_def()


def _write_tflite(h5: Path, path: Path) -> None:
    model = KerasYoloV3(h5).model
    function = tf.function(lambda images: decode_heads(model(images, training=False)))
    traced = function.get_concrete_function(tf.TensorSpec((1, SIZE, SIZE, 3)))
    path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([traced], model).convert())


def _write_onnx(h5: Path, path: Path, nchw: bool) -> None:
    """NHWC with decoding inside, or NCHW with raw heads."""
    import tf2onnx

    model = KerasYoloV3(h5).model
    if not nchw:
        model = tf_keras.Model(model.input, tf_keras.layers.Lambda(decode_heads)(model.outputs))
    signature = [tf.TensorSpec((None, *[SIZE if nchw else None] * 2, 3), name="images")]
    settings = {"inputs_as_nchw": ["images:0"], "opset": 11} if nchw else {"opset": 17}
    tf2onnx.convert.from_keras(model, signature, optimizers={}, output_path=str(path), **settings)


def _write_openvino(h5: Path, path: Path) -> None:
    """NHWC, as the crossroad model is described: BGR pixels go in, and RegionYolo follows each head."""
    ov = import_openvino()
    ops = importlib.import_module("openvino.opset11")
    network = KerasYoloV3(h5, size=SIZE).model
    image = ops.parameter([1, SIZE, SIZE, 3], np.float32, name="image_input")
    pixels = ops.divide(ops.gather(image, np.array([2, 1, 0]), np.array(3)), np.float32(255))
    values = {network.layers[0].name: ops.transpose(pixels, np.array([0, 3, 1, 2]))}
    for layer in network.layers[1:]:
        x, *others = (
            values[source.name] for source in tf.nest.flatten(layer.inbound_nodes[0].inbound_layers)
        )
        weights = layer.get_weights()
        match type(layer).__name__:
            case "Conv2D":
                pads = [0, 0], [0, 0]
                padding = "same_upper" if layer.padding == "same" else "valid"
                kernel = np.ascontiguousarray(weights[0].transpose(3, 2, 0, 1))
                x = ops.convolution(x, kernel, layer.strides, *pads, [1, 1], padding)
                x = ops.add(x, weights[1].reshape(1, -1, 1, 1)) if layer.use_bias else x
            case "BatchNormalization":
                x = ops.batch_norm_inference(x, *weights, layer.epsilon)
            case "LeakyReLU":
                x = ops.prelu(x, np.float32([0.1]))
            case "ZeroPadding2D":
                x = ops.pad(x, np.array([0, 0, 1, 1]), np.zeros(4, np.int64), "constant")
            case "MaxPooling2D":
                x = ops.max_pool(
                    x, layer.strides, [1, 1], [0, 0], [0, 0], [2, 2], auto_pad="same_upper"
                ).output(0)
            case "UpSampling2D":
                x = ops.interpolate(x, np.float32([2, 2]), "nearest", "scales", axes=np.array([2, 3]))
            case "Add":
                x = ops.add(x, *others)
            case "Concatenate":
                x = ops.concat([x, *others], 1)
        values[layer.name] = x
    anchors = np.ravel(ANCHORS).astype(float).tolist()
    regions = [
        ops.region_yolo(values[name], 4, 80, 9, False, [3 * n, 3 * n + 1, 3 * n + 2], 1, 3, anchors)
        for n, name in enumerate(reversed(network.output_names))
    ]
    ov.save_model(ov.Model(regions, [image]), path, compress_to_fp16=False)


def _write_darknet(h5: Path, path: Path) -> None:
    network = KerasYoloV3(h5)
    path.with_suffix(".cfg").write_text("\n\n".join(network.cfg) + "\n")
    with path.open("wb") as file:
        for array in (np.array([0, 2, 0, 0, 0], "<i4"), *network.darknet):
            file.write(array.tobytes())


def _build_keras3_model(h5: Path, nested: bool = False) -> Any:
    return KerasYoloV3(h5, importlib.import_module("keras"), nested).model


FORMS: dict[str, Callable[[Path, Path], Any]] = {
    "nested.h5": lambda h5, path: KerasYoloV3(h5, nested=True).model.save(path),
    "weights-only.h5": lambda h5, path: KerasYoloV3(h5).model.save_weights(path),
    "keras3.keras": lambda h5, path: _build_keras3_model(h5, nested=True).save(path),
    "keras3.h5": lambda h5, path: _build_keras3_model(h5).save(path),
    "keras3.weights.h5": lambda h5, path: _build_keras3_model(h5).save_weights(path),
    "checkpoint.tf": lambda h5, path: KerasYoloV3(h5, nested=True).model.save_weights(str(path)),
    "saved_model": _write_saved_model,
    "frozen.pb": lambda h5, path: path.write_bytes(
        _freeze_graph(_with_nms(KerasYoloV3(h5).model)).SerializeToString()
    ),
    "float.tflite": _write_tflite,
    "nhwc.onnx": lambda h5, path: _write_onnx(h5, path, nchw=False),
    "nchw.onnx": lambda h5, path: _write_onnx(h5, path, nchw=True),
    "openvino.xml": _write_openvino,
    "darknet.weights": _write_darknet,
}
"""Each form's file name, and what writes it."""

if __name__ == "__main__":
    if len(sys.argv) == 1:
        print(*FORMS)
    for form in sys.argv[3:]:
        FORMS[form](Path(sys.argv[1]), Path(sys.argv[2]) / form)
