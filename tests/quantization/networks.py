"""Small generated networks, each with a structure that one technique of the tuner targets."""

import numpy as np

from converter.config import Config
from converter.dataset.images import find_images
from converter.dataset.inputs import load_pixels
from converter.frontends.describe import describe_detector
from converter.frontends.export import export_onnx
from converter.graph.onnx_io import read_onnx
from tests.frontends.networks import OnnxBuilder
from tests.projects import ROOT


def make_uneven_conv(b, x, input_channels=8, size=1, shift=0.0, group=1):
    """Eight channels whose scales differ twentyfold, as after folding batch norm."""
    scale = np.geomspace(0.2, 4, 8)
    weights = b.random.normal(
        0, 1 / (size * (input_channels // group) ** 0.5), (8, input_channels // group, size, size)
    )
    return b.op(
        "Conv",
        x,
        weights * scale[:, None, None, None],
        b.random.normal(shift, 0.2, 8) * scale,
        pads=[size // 2] * 4,
        group=group,
    )


def make_leaky(b, x):
    return b.op("LeakyRelu", x, alpha=0.1)


def make_inverted_residual(b, x):
    x = make_uneven_conv(b, x)
    wide = b.op(
        "Clip", make_uneven_conv(b, b.op("Clip", make_uneven_conv(b, x), 0.0, 6.0), size=3, group=8), 0.0, 6.0
    )
    return b.op("Add", x, make_uneven_conv(b, wide))


def make_routes(b, x):
    x = make_leaky(b, make_uneven_conv(b, x))
    half = b.op("Slice", x, [4], [8], [1])
    pooled = b.op("MaxPool", x, kernel_shape=[5, 5], pads=[2] * 4)
    small = b.op("Relu", make_uneven_conv(b, b.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])))
    up = b.op("Resize", small, "", [1.0, 1.0, 2.0, 2.0], mode="linear")
    return make_leaky(
        b,
        make_uneven_conv(
            b,
            make_leaky(b, make_uneven_conv(b, b.op("Concat", half, pooled, up, axis=1), 20)),
            size=3,
            group=2,
        ),
    )


def make_gates(b, x):
    x = make_uneven_conv(b, b.op("Mul", x, b.op("Tanh", b.op("Softplus", x))))
    x = b.op("Relu", make_uneven_conv(b, b.op("Mul", x, b.op("Sigmoid", x))))
    x = b.op("Mul", x, b.op("HardSigmoid", make_uneven_conv(b, b.op("GlobalAveragePool", x))))
    return b.op("HardSwish", make_uneven_conv(b, x))


def make_fallback_operators(b, x):
    x = b.op("Elu", make_uneven_conv(b, x))
    shuffled = b.op("Transpose", b.op("Reshape", x, [1, 2, 4, 8, 16]), perm=[0, 2, 1, 3, 4])
    return make_leaky(b, make_uneven_conv(b, b.op("Reshape", shuffled, [1, 8, 8, 16])))


def make_conv_transpose(b, x):
    small = b.op("Relu", make_uneven_conv(b, b.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])))
    weights = b.random.normal(0, 0.2, (8, 8, 3, 3))
    return make_leaky(b, b.op("ConvTranspose", small, weights, strides=[2, 2], pads=[0, 0, 1, 1]))


def make_dead_channels(b, x):
    return b.op(
        "Relu",
        make_uneven_conv(
            b, b.op("Relu", make_uneven_conv(b, make_leaky(b, make_uneven_conv(b, x, shift=-9)), shift=-0.5))
        ),
    )


def make_silu(b, x):
    return b.op("Mul", x, b.op("Sigmoid", x))


def make_outlier_channel(b, x):
    """As in YOLOX-Nano's stem: one channel is hundreds of times larger than others that matter as much."""
    scale = np.array([300, 0.3, 0.3, 0.3, 1, 1, 1, 1])
    weights = b.random.normal(0, 0.35, (2, 8, 8, 1, 1))
    x = make_silu(b, b.op("Conv", make_silu(b, x), weights[0] * scale[:, None, None, None], 0.5 * scale))
    return make_silu(b, make_uneven_conv(b, make_silu(b, b.op("Conv", x, weights[1] / scale[:, None, None]))))


def make_small_branch(b, x):
    """A small tensor that a convolution reads, and that is concatenated with a high-magnitude one."""
    small = b.op("Tanh", make_uneven_conv(b, x))
    large = b.op("Elu", b.op("Conv", small, b.random.normal(0, 8, (8, 8, 1, 1))))
    weights = b.random.normal(0, 0.03, (8, 16, 1, 1))
    return b.op("Conv", b.op("Concat", small, large, axis=1), weights)


def make_all_blocks(b, x):
    for block in (make_inverted_residual, make_routes, make_gates, make_fallback_operators):
        x = b.op("Tanh", block(b, x))
    return x


def build_model(middle, directory, **settings):
    b = OnnxBuilder()
    x = middle(b, b.conv("x", 3, 8, 5, 4))
    spread = np.tile([0, 0, 0, 0, -1, 3.5, -9], 3)  # The logits of a real detector span this much and more.
    heads = [b.op("Conv", x, b.random.normal(0, 0.5, (21, 8, 1, 1)), spread, strides=[s, s]) for s in (1, 2)]
    config = Config(
        name="toy",
        model=b.save(directory / "toy.onnx", heads),
        targets=["rv1126b"],
        anchors=[(4, 4), (8, 8), (16, 16)],
        masks=[[0, 1, 2]] * 2,
        classes=["a", "b"],
        calibration={"images": ROOT / "calibration/synthetic"},
        **settings,
    )
    detector = describe_detector(
        config, export_onnx(config, config.model, directory / "model.onnx", directory / "scratch").facts
    )
    images = [load_pixels(image.path, detector.input)[0] for image in find_images(config.calibration.images)]
    return config, read_onnx(directory / "model.onnx"), detector, images
