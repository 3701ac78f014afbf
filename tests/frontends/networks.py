"""Small generated detectors with two heads of 21 channels (two classes), at strides 8 and 4."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def build_keras_detector(keras, middle=lambda x: x, size=(None, None), head=None):
    """`middle` is put between the first convolution and the heads."""
    layers = keras.layers
    image = keras.Input((*size, 3))
    fine = middle(layers.BatchNormalization()(layers.Conv2D(8, 5, 4, "same", use_bias=False)(image)))
    coarse = layers.LeakyReLU(0.1)(layers.Conv2D(8, 3, 2)(layers.ZeroPadding2D(((1, 0), (1, 0)))(fine)))
    fine = layers.Concatenate()([layers.UpSampling2D()(coarse), fine])
    return seed_weights(
        keras.Model(image, [layers.Conv2D(21, 1, activation=head)(x) for x in (fine, coarse)])
    )


def seed_weights(model):
    random = np.random.default_rng(0)
    for variable in model.weights:
        shape = tuple(variable.shape)
        if any(role in variable.name for role in ("variance", "gamma")):
            variable.assign(random.uniform(0.5, 1.5, shape))
        elif "kernel" in variable.name:
            variable.assign(random.normal(0, 1.5 / np.sqrt(np.prod(shape[:-1])), shape))
        else:
            variable.assign(random.normal(0, 0.3, shape))
    return model


def run_keras_heads(model, images):
    return sorted((np.asarray(head) for head in model(images)), key=np.size)


class OnnxBuilder:
    def __init__(self, shape=(1, 3, 32, 64), opset=17, dtype=np.float32):
        self.nodes, self.constants = [], []
        self.shape, self.opset, self.dtype = shape, opset, np.dtype(dtype)
        self.random = np.random.default_rng(0)

    def op(self, kind, *inputs, outputs=1, **attrs):
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        results = [f"/model.{len(self.nodes)}/{kind}:{n}" for n in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, results, **attrs))
        return results if outputs > 1 else results[0]

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype(self.dtype) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"_{len(self.constants)}"))
        return self.constants[-1].name

    def conv(self, x, input_channels, filters, size=1, stride=1):
        weights = self.random.normal(
            0, 1.5 / (size * input_channels**0.5), (filters, input_channels, size, size)
        )
        bias = self.random.normal(0, 0.3, filters)
        return self.op("Conv", x, weights, bias, strides=[stride] * 2, pads=[size // 2] * 4)

    def heads(self, x="x", middle=lambda b, x: x):
        fine = middle(self, self.conv(x, 3, 8, 5, 4))
        return [self.conv(fine, 8, 21), self.conv(fine, 8, 21, 3, 2)]

    def save(self, path, outputs, **settings):
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        graph = helper.make_graph(
            self.nodes,
            "test",
            [helper.make_tensor_value_info("x", kind, self.shape)],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            self.constants,
        )
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", self.opset)])
        onnx.save(model, path, **settings)
        return path
