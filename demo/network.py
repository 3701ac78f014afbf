"""The demo's network: YOLOv3's shape and layers, with far fewer channels and blocks."""

import keras
from keras import KerasTensor, layers

from converter.runtime.spec import Detector


def _add_conv_block(x: KerasTensor, filters: int, size: int, stride: int = 1) -> KerasTensor:
    if stride == 2:
        x = layers.ZeroPadding2D(((1, 0), (1, 0)))(x)  # Darknet pads at the top and left.
    x = layers.Conv2D(filters, size, stride, "valid" if stride == 2 else "same", use_bias=False)(x)
    return layers.LeakyReLU(0.1)(layers.BatchNormalization(momentum=0.95)(x))


def _add_stage(x: KerasTensor, filters: int) -> KerasTensor:
    x = _add_conv_block(x, filters, 3, stride=2)
    return layers.Add()([x, _add_conv_block(_add_conv_block(x, filters // 2, 1), filters, 3)])


def build_network(detector: Detector) -> keras.Model:
    """Return a model from RGB / 255 to raw NHWC heads at strides 32, 16 and 8."""
    width, height = detector.input.size_wh
    image = keras.Input((height, width, 3), name="image")
    fine = _add_stage(_add_conv_block(_add_conv_block(image, 8, 3, stride=2), 16, 3, stride=2), 32)
    middle = _add_stage(fine, 64)
    x = _add_stage(middle, 96)
    outputs = []
    for (channels, *_), filters, route in zip(
        detector.get_output_shapes().values(), (48, 32, 16), (middle, fine, None), strict=True
    ):
        x = _add_conv_block(_add_conv_block(_add_conv_block(x, filters, 1), 2 * filters, 3), filters, 1)
        prior = keras.initializers.RandomNormal(stddev=0.01)
        outputs.append(
            layers.Conv2D(channels, 1, kernel_initializer=prior)(_add_conv_block(x, 2 * filters, 3))
        )
        if route is not None:
            x = layers.Concatenate()([layers.UpSampling2D(2)(_add_conv_block(x, filters // 2, 1)), route])
    model = keras.Model(image, outputs, name="synthetic_street")
    for layer in model.layers:
        if isinstance(layer, layers.Conv2D) and layer.use_bias:
            bias = layer.bias.numpy().reshape(-1, 5 + len(detector.classes))
            bias[:, 4:] = -3  # Nearly every cell is empty.
            layer.bias.assign(bias.ravel())
    return model
