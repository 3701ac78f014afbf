"""Build graph nodes for Keras's built-in layers, from a config, weights and NHWC inputs."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from converter.frontends.keras.archive import Shapes
from converter.frontends.keras.errors import MalformedModelError, translate_parser_errors
from converter.frontends.keras.functions import LayerFunction, get_leaky_slope
from converter.frontends.keras.topology import Json
from converter.graph import layers, tensors
from converter.graph.data_movement import NHWC
from converter.graph.node import Node, ShapeError, make_node
from converter.graph.tensors import LayoutTensor, TracedTensor
from converter.graph.topology import create_unsupported_operator_error

Arrays = list[np.ndarray]
LayerBuilder = Callable[..., TracedTensor]


def apply_function(function: LayerFunction, value: TracedTensor) -> TracedTensor:
    if function.name == "cells":
        row, column = function.parameters
        return tensors.rearrange_tensor(value, lambda a: a[:, row::2, column::2])
    tensor = tensors.resolve_tensor(value)
    x = tensor.node
    match function:
        case ("slope", (slope,)):
            return tensor.with_node(layers.make_leaky_relu(x, slope))
        case ("scale", (factor,)):
            return tensor.with_node(layers.make_affine(x, factor))
        case ("group", (groups, index)):
            return tensor.with_node(layers.select_channel_group(x, groups, index))
        case ("channels", (start, stop)):
            return tensor.with_node(layers.select_channels(x, range(x.channels)[start:stop]))
        case ("tf1_bilinear", scales):
            return tensor.with_node(
                layers.make_resize(x, scales, "linear", coordinate_transformation_mode="asymmetric")
            )
        case ("shuffle", (groups,)):
            if x.channels % groups:
                raise ShapeError(f"{x.channels} channels cannot be shuffled in {groups} groups")
            return tensor.with_node(
                layers.select_channels(x, np.arange(x.channels).reshape(groups, -1).T.ravel().tolist())
            )
    return tensor.with_node(layers.ACTIVATIONS[function.name](x))


def validate_weights(class_name: str, config: Json, weights: Arrays) -> None:
    """Raise ShapeError if an array that the layer reads is missing, empty or of the wrong rank."""
    expected = compute_weight_shapes(class_name, config, 1)[: 2 if class_name == "Normalization" else None]
    shapes = [list(array.shape) for array in weights[: len(expected)]]
    if class_name.endswith("Normalization"):
        is_valid = len(shapes) == len(expected) and all(shape == shapes[0] for shape in shapes)
    elif class_name == "PReLU":
        is_valid = len(shapes) == len(expected)
    else:
        is_valid = list(map(len, shapes)) == list(map(len, expected))
    if not is_valid or any(0 in shape for shape in shapes):
        raise ShapeError(f"a {class_name} with {len(expected)} weight arrays is given the shapes {shapes}")


def validate_axes(x: TracedTensor, axes: list[Any]) -> None:
    rank = len(x.shape)
    if not all(type(axis) is int and -rank <= axis < rank for axis in axes):
        raise MalformedModelError(f"the axes {axes} are invalid for a tensor of rank {rank}")


def concatenate_tensors(inputs: Sequence[Any], axis: Any) -> TracedTensor:
    if not inputs or not all(isinstance(x, TracedTensor) for x in inputs):
        raise create_unsupported_operator_error("a concatenation of constants")
    if len({len(x.shape) for x in inputs}) > 1:
        raise ShapeError(f"a concatenation is given the shapes {[list(x.shape) for x in inputs]}")
    validate_axes(inputs[0], [axis])
    return tensors.concatenate_tensors(inputs, axis)


def _build_reshape(config: Json, weights: Arrays, x: TracedTensor) -> TracedTensor:
    indices, shape = tensors.get_flat_indices(x), (1, *config["target_shape"])
    with translate_parser_errors(ValueError):
        indices = indices.reshape(shape)
    return tensors.RearrangedTensor(x.node, indices)


def _build_permute(config: Json, weights: Arrays, x: TracedTensor) -> TracedTensor:
    if sorted(config["dims"]) != list(range(1, len(x.shape))):
        raise MalformedModelError(f"dims {config['dims']} is invalid for a tensor of rank {len(x.shape)}")
    return tensors.transpose_tensor(x, [0, *config["dims"]])


def _wrap_spatial_builder(build: Callable[[Json, Arrays, Node], Node]) -> LayerBuilder:
    return lambda config, weights, x: LayoutTensor(
        build(config, weights, tensors.get_node_in_layout(x, NHWC)), NHWC
    )


def _wrap_channel_builder(build: Callable[[Json, Arrays, Node], Node]) -> LayerBuilder:
    def build_layer(config: Json, weights: Arrays, x: TracedTensor) -> LayoutTensor:
        tensor = tensors.resolve_tensor(x)
        return tensor.with_node(build(config, weights, tensor.node))

    return build_layer


def _get_pads(config: Json) -> layers.Pads:
    return "same" if config["padding"] == "same" else (0, 0, 0, 0)


def _build_grouped_conv(
    config: Json, x: Node, kernel: np.ndarray, bias: np.ndarray | None, group: int
) -> Node:
    if list(kernel.shape[2:]) != config["kernel_size"]:
        raise ShapeError(f"a kernel of {config['kernel_size']} has weights of {list(kernel.shape[2:])}")
    dilations = config.get("dilation_rate", (1, 1))
    return layers.make_conv(
        x, kernel, bias, strides=config["strides"], pads=_get_pads(config), group=group, dilations=dilations
    )


def _get_bias(config: Json, weights: Arrays, kernels: int = 1) -> np.ndarray | None:
    if len(weights) != kernels + config["use_bias"]:
        raise ShapeError(
            f"a layer with {kernels + config['use_bias']} arrays of weights is given {len(weights)}"
        )
    return weights[-1] if config["use_bias"] else None


def _build_conv(config: Json, weights: Arrays, x: Node) -> Node:
    bias = _get_bias(config, weights)
    if weights[0].shape[3:] != (config["filters"],):
        raise ShapeError(f"{config['filters']} filters have weights of shape {list(weights[0].shape)}")
    return _build_grouped_conv(config, x, weights[0].transpose(3, 2, 0, 1), bias, config.get("groups", 1))


def _build_conv_transpose(config: Json, weights: Arrays, x: Node) -> Node:
    strides, dilations = config["strides"], config.get("dilation_rate", (1, 1))
    span = (np.array(weights[0].shape[:2]) - 1) * dilations + 1
    same = config["padding"] == "same"
    # The rows and columns that Keras outputs beyond the kernel's reach. A negative count is a crop.
    if config.get("output_padding") is None:
        extra = strides - span if same else np.maximum(strides - span, 0)
    else:
        extra = config["output_padding"] - span // 2 * 2 * same
    crop = np.maximum(-extra, 0)
    return layers.make_conv_transpose(
        x,
        weights[0].transpose(3, 2, 0, 1),
        _get_bias(config, weights),
        strides=strides,
        pads=[*(crop // 2).tolist(), *(crop - crop // 2).tolist()],
        dilations=dilations,
        output_padding=np.maximum(extra, 0).tolist(),
    )


def _build_depthwise_conv(config: Json, weights: Arrays, x: Node, kernels: int = 1) -> Node:
    bias = _get_bias(config, weights, kernels)
    kernel = weights[0].transpose(2, 3, 0, 1).reshape(-1, 1, *weights[0].shape[:2])
    x = _build_grouped_conv(config, x, kernel, bias if kernels == 1 else None, weights[0].shape[2])
    return x if kernels == 1 else layers.make_conv(x, weights[1].transpose(3, 2, 0, 1), bias)


def _build_batch_norm(config: Json, weights: Arrays, x: Node) -> Node:
    if config.get("axis", -1) not in (-1, 3, [-1], [3]) and x.shape[2:] != (1, 1):
        raise create_unsupported_operator_error("batch norm over another axis than the last")
    rest = list(weights)
    if len(rest) < 2 + config.get("scale", True) + config.get("center", True):
        raise ShapeError(f"a batch norm is given {len(rest)} arrays of weights")
    gamma = rest.pop(0) if config.get("scale", True) else 1.0
    beta = rest.pop(0) if config.get("center", True) else 0.0
    return layers.make_batch_norm(x, gamma, beta, rest[0], rest[1], config["epsilon"])


def _build_normalization(config: Json, weights: Arrays, x: Node) -> Node:
    if not weights and np.shape(config["mean"]) != np.shape(config.get("variance") or ()):
        raise MalformedModelError("mean and variance have different shapes")
    mean, variance = weights[:2] or (np.asarray(config["mean"]), np.asarray(config["variance"]))
    return layers.make_batch_norm(x, 1.0, 0.0, mean, np.maximum(variance, 1e-14), 0.0)


def _build_relu(config: Json, weights: Arrays, x: Node) -> Node:
    top, slope = config.get("max_value"), config.get("negative_slope", 0)
    if config.get("threshold"):
        raise create_unsupported_operator_error("a ReLU with a threshold")
    x = layers.make_leaky_relu(x, slope)
    return x if top is None else layers.make_clip(x, -np.inf, top)


def _build_prelu(config: Json, weights: Arrays, x: Node) -> Node:
    if weights[0].size not in (1, x.channels):
        raise create_unsupported_operator_error("a PReLU with a slope for each cell")
    return layers.make_prelu(x, weights[0])


def _build_pool(op: str, config: Json, weights: Arrays, x: Node) -> Node:
    return layers.make_pool(
        op, x, config["pool_size"], config["strides"] or config["pool_size"], _get_pads(config)
    )


def _build_upsample(config: Json, weights: Arrays, x: Node) -> Node:
    return layers.make_resize(x, config["size"], get_resize_mode(config.get("interpolation", "nearest")))


def get_resize_mode(method: str) -> str:
    if method not in ("nearest", "bilinear"):
        raise create_unsupported_operator_error(f"{method} upsampling")
    return method.removeprefix("bi")


def _build_zero_padding(config: Json, weights: Arrays, x: Node) -> Node:
    (top, bottom), (left, right) = config["padding"]
    return make_node("ZeroPad", x, pads=[top, left, bottom, right])


def _build_crop(config: Json, weights: Arrays, x: TracedTensor) -> TracedTensor:
    (top, bottom), (left, right) = config["cropping"]
    return tensors.rearrange_tensor(x, lambda a: a[:, top : -bottom or None, left : -right or None])


def _build_merge(op: str, config: Json, weights: Arrays, *inputs: Any) -> TracedTensor:
    if not all(isinstance(x, TracedTensor | int | float | np.ndarray | np.number) for x in inputs):
        raise MalformedModelError("an input is neither a tensor nor a number")
    # Keras lines up a vector of channels with the last axis of a feature map, as broadcasting does.
    return reduce(partial(tensors.apply_elementwise, op), inputs)


def _build_global_pool(op: str, config: Json, weights: Arrays, x: TracedTensor) -> TracedTensor:
    validate_axes(x, [1, 2])
    return tensors.reduce_tensor(op, x, (1, 2), config.get("keepdims", False))


def _build_identity(config: Json, weights: Arrays, x: TracedTensor) -> TracedTensor:
    return x


def compute_weight_shapes(kind: str, config: Json, channels: int) -> Shapes:
    """Return the weight shapes of a layer whose input has `channels` channels."""
    window, width = tuple(config.get("kernel_size", ())), config.get("filters") or config.get("units") or 0
    depthwise_channels = channels * config.get("depth_multiplier", 1)
    kernels: Shapes
    match kind:
        case "Conv2D" | "Dense":
            kernels = ((*window, channels // config.get("groups", 1), width),)
        case "Conv2DTranspose":
            kernels = ((*window, width, channels),)
        case "DepthwiseConv2D":
            kernels, width = ((*window, channels, depthwise_channels // channels),), depthwise_channels
        case "SeparableConv2D":
            kernels = ((*window, channels, depthwise_channels // channels), (1, 1, depthwise_channels, width))
        case "BatchNormalization" | "SyncBatchNormalization":
            return ((channels,),) * (2 + config.get("scale", True) + config.get("center", True))
        case "Normalization" if config.get("mean") is None:
            return (channels,), (channels,), ()
        case "PReLU":
            return ((1, 1, 1 if 3 in (config.get("shared_axes") or ()) else channels),)
        case _:
            return ()
    return kernels + ((width,),) * config["use_bias"]


MERGE_LAYERS = ("Concatenate", "Add", "Subtract", "Multiply", "Maximum")
"""The keys of LAYERS that take several inputs."""
LAYERS: dict[str, LayerBuilder] = {
    **dict.fromkeys(
        ("InputLayer", "Activation", "Identity", "Dropout", "SpatialDropout2D", "GaussianNoise"),
        _build_identity,
    ),
    "Conv2D": _wrap_spatial_builder(_build_conv),
    "Conv2DTranspose": _wrap_spatial_builder(_build_conv_transpose),
    "DepthwiseConv2D": _wrap_spatial_builder(_build_depthwise_conv),
    "SeparableConv2D": _wrap_spatial_builder(partial(_build_depthwise_conv, kernels=2)),
    "Dense": lambda config, weights, x: tensors.apply_dense(x, weights[0], _get_bias(config, weights)),
    "BatchNormalization": _wrap_channel_builder(_build_batch_norm),
    "SyncBatchNormalization": _wrap_channel_builder(_build_batch_norm),
    "Normalization": _wrap_spatial_builder(_build_normalization),
    "Rescaling": _wrap_spatial_builder(
        lambda config, _, x: layers.make_affine(x, config["scale"], config["offset"])
    ),
    "ReLU": _wrap_channel_builder(_build_relu),
    "LeakyReLU": _wrap_channel_builder(
        lambda config, _, x: layers.make_leaky_relu(x, get_leaky_slope(config))
    ),
    "PReLU": _wrap_channel_builder(_build_prelu),
    "ELU": _wrap_channel_builder(lambda config, _, x: make_node("Elu", x, alpha=float(config["alpha"]))),
    "MaxPooling2D": _wrap_spatial_builder(partial(_build_pool, "MaxPool")),
    "AveragePooling2D": _wrap_spatial_builder(partial(_build_pool, "AveragePool")),
    "GlobalAveragePooling2D": partial(_build_global_pool, "ReduceMean"),
    "GlobalMaxPooling2D": partial(_build_global_pool, "ReduceMax"),
    "UpSampling2D": _wrap_spatial_builder(_build_upsample),
    "ZeroPadding2D": _wrap_spatial_builder(_build_zero_padding),
    "Cropping2D": _build_crop,
    "Reshape": _build_reshape,
    "Flatten": lambda config, _, x: tensors.rearrange_tensor(x, lambda a: a.reshape(1, -1)),
    "Permute": _build_permute,
    "Concatenate": lambda config, _, *inputs: concatenate_tensors(inputs, config["axis"]),
    "Add": partial(_build_merge, "Add"),
    "Subtract": partial(_build_merge, "Sub"),
    "Multiply": partial(_build_merge, "Mul"),
    "Maximum": partial(_build_merge, "Max"),
}
