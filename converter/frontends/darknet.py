"""Read a Darknet cfg and weights file."""

import math
from pathlib import Path

import numpy as np

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.config.schema import HeadFormatName
from converter.frontends.darknet_cfg import Section, read_cfg
from converter.frontends.darknet_reference import EPSILON, DarknetLayer, DarknetReference
from converter.frontends.errors import create_corrupt_model_error
from converter.frontends.image_input import DEFAULT_TRACE_SIZE, infer_image_layout
from converter.frontends.source import SourceModel, merge_anchors
from converter.graph import layers
from converter.graph.heads import create_unsupported_head_error
from converter.graph.node import Node, ShapeError, make_input, make_node
from converter.runtime.spec import Resize

_ACTIVATIONS = {name: name for name in ("linear", "leaky", "relu", "relu6", "mish", "swish", "tanh")} | {
    "logistic": "sigmoid",
    "silu": "swish",
}
_NEUTRAL_OPTIONS = {
    **dict.fromkeys(("antialiasing", "binary", "xnor", "bin_output", "flipped", "coordconv"), "0"),
    **dict.fromkeys(("sway", "rotate", "stretch", "stretch_sway"), "0"),
    **dict.fromkeys(("dontload", "dontloadscales", "numload"), "0"),
    **dict.fromkeys(("maxpool_depth", "maxpool_zero_nonmax", "scale_wh"), "0"),
    **dict.fromkeys(("dilation", "scale", "alpha", "beta"), "1"),
    **dict.fromkeys(("share_index", "stride_x", "stride_y")),
    "weights_type": "none",
}
"""Options that change what a layer computes, and the only supported value of each."""
_ALEXEYAB_OPTIONS = {"letter_box", "mosaic", "scale_x_y", "iou_loss", "nms_kind", "new_coords", "group_id"}
"""Options that the original Darknet lacks, so that a cfg with one was trained in AlexeyAB's."""
_REMEDY = "docs/models.md lists the supported sections and options."


class WeightReader:
    """Reads the file's floats in order, and zeros past its end so that the cfg's total is known."""

    def __init__(self, path: Path) -> None:
        size = path.stat().st_size
        if size < 20:
            raise create_corrupt_model_error(path, "Darknet weights file", f"it has {size} bytes")
        major, minor = np.fromfile(path, "<i4", 2).tolist()
        header = 20 if major * 10 + minor >= 2 and major < 1000 and minor < 1000 else 16
        self.values = np.asarray(np.memmap(path, "<f4", "r", header, (size - header) // 4))
        self.offset = 0

    def read_array(self, *shape: int) -> np.ndarray:
        start, self.offset = self.offset, self.offset + math.prod(shape)
        if self.offset > len(self.values):
            return np.broadcast_to(np.float32(0), shape)
        return self.values[start : self.offset].reshape(shape)


def read_darknet(path: Path, cfg: Path) -> SourceModel:
    net, *sections = read_cfg(cfg)
    height, width = (net.get_integer(key, 0, 0) for key in ("height", "width"))
    shape = [1, net.get_integer("channels", 3, 0), height, width]
    _, size = infer_image_layout(shape)
    for section in sections:
        if section.kind == "Gaussian_yolo":
            raise section.create_error(
                "is a Gaussian YOLO head, whose boxes and scores need a different decode",
                "Gaussian heads are not converted. Train the model with [yolo] heads.",
                ErrorCode.UNSUPPORTED_HEAD,
            )
    yolos = {index: section for index, section in enumerate(sections) if section.kind == "yolo"}
    if not yolos:
        raise create_unsupported_head_error(
            f"{cfg} has no [yolo] section, so it is a classifier or an older YOLO"
        )
    head_format = _detect_head_format(sections)

    weights = WeightReader(path)
    outputs: list[Node] = []
    darknet_layers = []
    x = make_input(DEFAULT_TRACE_SIZE, shape[1])
    for section in sections:
        start = weights.offset
        try:
            x = _build_layer(section, x, outputs, weights)
        except ShapeError as error:
            raise section.create_error(f"does not fit its inputs: {error}") from error
        outputs.append(x)
        darknet_layers.append(DarknetLayer(section, x.channels, slice(start, weights.offset)))
    actual_count, expected_count = len(weights.values), weights.offset
    if actual_count != expected_count:
        is_truncated = actual_count < expected_count
        raise InputError(
            t"{path} does not fit {cfg.name}: it holds {actual_count:,} weights and the cfg needs "
            t"{expected_count:,}{', so it is truncated or from another network' if is_truncated else ''}.",
            "Use the cfg that it was trained with (check classes, and filters before each [yolo])"
            f"{', or copy the weights again' if is_truncated else ''}.",
            ErrorCode.WEIGHTS_MISMATCH,
        )

    anchors, masks = merge_anchors(
        [(y.get_floats("anchors"), y.get_integers("mask")) for y in yolos.values()]
    )
    nms_kinds = (section.options.get("nms_kind", "default") for section in yolos.values())
    nms_kind = next((kind for kind in nms_kinds if kind != "default"), None)
    resize = _detect_resize_mode(net, sections)
    notes = []
    if resize:
        notes.append(f"By its cfg, Darknet trained and runs this model with input.resize: {resize}.")
    if nms_kind:
        notes.append(f"The cfg asks for nms_kind={nms_kind}. Here and on the board, NMS uses plain IoU.")
    return SourceModel(
        format="Darknet",
        heads=[outputs[index].producers[0] if head_format == "yolov5" else outputs[index] for index in yolos],
        reference=DarknetReference("darknet", (weights.values, darknet_layers)),
        head=head_format,
        size_wh=size,
        anchors=anchors,
        masks=masks,
        scale_xy=[(section.get_floats("scale_x_y") or [1.0])[0] for section in yolos.values()],
        class_count=next(iter(yolos.values())).get_integer("classes", 20),
        resize=resize,
        nms_kind=nms_kind,
        notes=notes,
    )


def _detect_head_format(sections: list[Section]) -> HeadFormatName | None:
    """Return the head format of the [yolo] sections, and check the convolution before each of them."""
    expected_activation = None
    for previous, section in zip([sections[0], *sections], sections, strict=False):
        if section.kind != "yolo":
            continue
        activation = "logistic" if section.get_integer("new_coords", 0, 0) else "linear"
        if expected_activation not in (None, activation):
            raise section.create_error(
                "differs in new_coords from the [yolo] before it",
                "Use one value in all heads.",
                ErrorCode.UNSUPPORTED_HEAD,
            )
        expected_activation = activation
        if previous.kind != "convolutional" or previous.activation != expected_activation:
            raise section.create_error(
                f"does not follow a convolution with activation={expected_activation}",
                "Use the cfg that the weights were trained with: logistic goes with new_coords=1, and "
                "linear without.",
                ErrorCode.UNSUPPORTED_HEAD,
            )
    if expected_activation == "logistic":
        return "yolov5"
    # Darknet has no `silu`. The PyTorch trainers that read such a cfg do not state their decode in it.
    return None if any(section.activation == "silu" for section in sections) else "yolov3"


def _detect_resize_mode(net: Section, sections: list[Section]) -> Resize | None:
    """Return the resize mode, if known. AlexeyAB's Darknet stretches by default; the original letterboxes."""
    if net.get_integer("letter_box", 0, 0):
        return "letterbox"
    is_alexeyab = any(section.options.keys() & _ALEXEYAB_OPTIONS for section in (net, *sections))
    return "stretch" if is_alexeyab else None


def _build_layer(section: Section, x: Node, outputs: list[Node], weights: WeightReader) -> Node:
    for key, value in section.options.items():
        if key in _NEUTRAL_OPTIONS and value.removesuffix(".0") != _NEUTRAL_OPTIONS[key]:
            raise section.create_error(
                f"has {section.format_option(key)}, which is unsupported",
                _REMEDY,
                ErrorCode.UNSUPPORTED_OPERATOR,
            )

    def get_earlier_outputs(key: str) -> list[Node]:
        indices = section.get_integers(key)
        if not indices or not all(-len(outputs) <= index < len(outputs) for index in indices):
            raise section.create_error(f"needs {key} to name earlier layers")
        return [outputs[index] for index in indices]

    match section.kind:
        case "convolutional":
            x = _build_convolution(section, x, weights)
        case "shortcut":
            for other in get_earlier_outputs("from"):
                x = _build_shortcut(x, other)
        case "scale_channels" | "sam":
            x = make_node("Mul", get_earlier_outputs("from")[0], x)
        case "route":
            groups, index = section.get_integer("groups", 1), section.get_integer("group_id", 0, 0)
            return layers.make_concat(
                [layers.select_channel_group(part, groups, index) for part in get_earlier_outputs("layers")]
            )
        case "maxpool":
            stride = section.get_integer("stride", 1)
            size = section.get_integer("size", stride)
            total = section.get_integer("padding", size - 1, 0)
            pads = [total // 2] * 2 + [total - total // 2] * 2
            return layers.make_pool("MaxPool", x, [size] * 2, [stride] * 2, pads)
        case "avgpool":
            return make_node("GlobalAveragePool", x)
        case "upsample":
            return layers.make_resize(x, [section.get_integer("stride", 2)] * 2)
        case "dropout" | "yolo":
            return x
        case _:
            raise section.create_error("is an unsupported layer", _REMEDY, ErrorCode.UNSUPPORTED_OPERATOR)
    if section.activation not in _ACTIVATIONS:
        raise section.create_error(
            f"has {section.format_option('activation')}, which is unsupported",
            _REMEDY,
            ErrorCode.UNSUPPORTED_OPERATOR,
        )
    return layers.ACTIVATIONS[_ACTIVATIONS[section.activation]](x)


def _build_convolution(section: Section, x: Node, weights: WeightReader) -> Node:
    filters, size, stride, group = (
        section.get_integer(key, 1) for key in ("filters", "size", "stride", "groups")
    )
    pad = size // 2 if section.get_integer("pad", 0, 0) else section.get_integer("padding", 0, 0)
    bias = weights.read_array(filters)
    norm = weights.read_array(3, filters) if section.has_batch_norm else None
    kernel = weights.read_array(filters, x.channels // group, size, size)
    x = layers.make_conv(
        x, kernel, bias if norm is None else None, strides=[stride] * 2, pads=[pad] * 4, group=group
    )
    return x if norm is None else layers.make_batch_norm(x, norm[0], bias, norm[1], norm[2], EPSILON)


def _build_shortcut(x: Node, other: Node) -> Node:
    """Add the channels that `x` and `other` have in common, as Darknet does when their counts differ."""
    shared = range(min(x.channels, other.channels))
    total = make_node("Add", layers.select_channels(other, shared), layers.select_channels(x, shared))
    if len(shared) == x.channels:
        return total
    return layers.make_concat([total, layers.select_channels(x, range(len(shared), x.channels))])
