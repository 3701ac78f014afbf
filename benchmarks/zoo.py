"""The models whose speed Rockchip publishes, as graphs with the right shapes and no weights.

The frame rates are from the README of airockchip/rknn_model_zoo 2.3.2: INT8, inference alone, the highest
clock, one NPU core. Each graph is checked against the operation count that its authors publish.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from converter.graph import layers
from converter.graph.graph import Graph
from converter.graph.node import Node, make_input, make_node

CHIPS = ("rk3566", "rk3562", "rk3588", "rk3576", "rv1109", "rv1126")
_CLASSES = 80


def make_conv(x: Node, out: int, size: int = 1, stride: int = 1, act: str = "swish", group: int = 1) -> Node:
    weights = np.broadcast_to(np.float32(0), (out, x.channels // group, size, size))
    y = layers.make_conv(x, weights, strides=[stride] * 2, pads=[(size - 1) // 2] * 4, group=group)
    return layers.ACTIVATIONS[act](y)


def concatenate_channels(*parts: Node) -> Node:
    return layers.make_concat(parts)


def upsample_2x(x: Node) -> Node:
    return layers.make_resize(x, (2, 2))


def make_max_pool(x: Node, size: int, stride: int = 1) -> Node:
    return layers.make_pool("MaxPool", x, [size] * 2, [stride] * 2, [(size - 1) // 2] * 4)


def split_channels(x: Node) -> list[Node]:
    half = x.channels // 2
    return [make_node("Slice", x, *np.array([[start], [start + half], [1]])) for start in (0, half)]


def make_sppf(x: Node) -> Node:
    parts = [x]
    for _ in range(3):
        parts.append(make_max_pool(parts[-1], 5))
    return concatenate_channels(*parts)


def make_spp(x: Node) -> Node:
    return concatenate_channels(x, *(make_max_pool(x, size) for size in (5, 9, 13)))


def make_bottleneck(x: Node, add: bool, first: int = 3, narrowing: int = 1, act: str = "swish") -> Node:
    y = make_conv(make_conv(x, x.channels // narrowing, first, act=act), x.channels, 3, act=act)
    return make_node("Add", x, y) if add else y


def make_c3(x: Node, out: int, repeats: int, add: bool, act: str = "swish", first: int = 1) -> Node:
    y = make_conv(x, out // 2, act=act)
    for _ in range(repeats):
        y = make_bottleneck(y, add, first, act=act)
    return make_conv(concatenate_channels(y, make_conv(x, out // 2, act=act)), out, act=act)


def make_c2f(x: Node, out: int, repeats: int, block: Callable[[Node], Node], narrowing: int = 2) -> Node:
    parts = split_channels(make_conv(x, 2 * out // narrowing))
    for _ in range(repeats):
        parts.append(block(parts[-1]))
    return make_conv(concatenate_channels(*parts), out)


def make_attention(x: Node) -> Node:
    """YOLO11's C2PSA."""
    kept, y = split_channels(make_conv(x, x.channels))
    heads, cells = y.channels // 64, y.shape[2] * y.shape[3]
    value = make_conv(y, y.channels, act="linear")
    q, k = (make_conv(y, y.channels // 2, act="linear") for _ in range(2))
    q, k, v = (make_node("Reshape", part, np.array([1, heads, -1, cells])) for part in (q, k, value))
    scores = make_node(
        "Softmax", make_node("MatMul", make_node("Transpose", q, perm=[0, 1, 3, 2]), k), axis=3
    )
    mixed = make_node(
        "Reshape",
        make_node("MatMul", v, make_node("Transpose", scores, perm=[0, 1, 3, 2])),
        np.array(y.shape),
    )
    mixed = make_node("Add", mixed, make_conv(value, y.channels, 3, act="linear", group=y.channels))
    y = make_node("Add", y, make_conv(mixed, y.channels, act="linear"))
    y = make_node("Add", y, make_conv(make_conv(y, 2 * y.channels), y.channels, act="linear"))
    return make_conv(concatenate_channels(kept, y), x.channels)


def make_csp_pyramid(stem: Node, depth: int, repeats: list[int], act: str, yolox: bool) -> list[Node]:
    """The backbone and neck that YOLOv5 and YOLOX share."""
    unit, x, stages = partial(make_conv, act=act), stem, []
    for count in repeats:
        x = unit(x, 2 * x.channels, 3, 2)
        last = len(stages) == 3
        if last and yolox:
            x = unit(make_spp(unit(x, x.channels // 2)), x.channels)
        x = make_c3(x, x.channels, count * depth, not (last and yolox), act)
        if last and not yolox:
            x = unit(make_sppf(unit(x, x.channels // 2)), x.channels)
        stages.append(x)
    lateral = []
    for skip in (stages[2], stages[1]):
        lateral.append(unit(x, skip.channels))
        x = make_c3(concatenate_channels(upsample_2x(lateral[-1]), skip), skip.channels, depth, False, act)
    levels = [x]
    for skip in reversed(lateral):
        levels.append(
            x := make_c3(
                concatenate_channels(unit(x, x.channels, 3, 2), skip), 2 * x.channels, depth, False, act
            )
        )
    return levels


def build_yolov5(width: int, depth: int, act: str = "swish") -> list[Node]:
    levels = make_csp_pyramid(
        make_conv(make_input((640, 640)), width, 6, 2, act), depth, [1, 2, 3, 1], act, yolox=False
    )
    return [make_conv(x, 3 * (5 + _CLASSES), act="linear") for x in levels]


def build_yolox(width: int, depth: int) -> list[Node]:
    stem, outputs = make_conv(make_conv(make_input((640, 640)), 12, 2, 2, "linear"), width, 3), []
    for level in make_csp_pyramid(stem, depth, [1, 3, 3, 1], "swish", yolox=True):
        x = make_conv(level, 4 * width)
        box, classes = (make_conv(make_conv(x, x.channels, 3), x.channels, 3) for _ in range(2))
        outputs += [make_conv(y, out, act="linear") for y, out in ((box, 4), (box, 1), (classes, _CLASSES))]
    return outputs


def build_yolov8(width: int, depth: int, widest: int, eleven: bool = False) -> list[Node]:
    """YOLO11 too: other blocks, attention, and depthwise layers before the classes."""

    def make_block(x: Node, out: int, repeats: int, add: bool, nested: bool, narrowing: int = 2) -> Node:
        if not eleven:
            return make_c2f(x, out, repeats * depth, partial(make_bottleneck, add=add))
        if nested or width == 64:
            return make_c2f(x, out, 1, lambda y: make_c3(y, y.channels, 2, True, first=3), narrowing)
        return make_c2f(x, out, 1, partial(make_bottleneck, add=True, narrowing=2), narrowing)

    x, stages = make_conv(make_input((640, 640)), width, 3, 2), []
    for stage, repeats in enumerate((1, 2, 2, 1)):
        x = make_conv(x, min(width << (stage + 1), widest), 3, 2)
        widens = eleven and stage < 2
        stages.append(x := make_block(x, x.channels << widens, repeats, True, stage >= 2, 2 << widens))
    x = make_conv(make_sppf(make_conv(x, x.channels // 2)), x.channels)
    top = make_attention(x) if eleven else x
    middle = make_block(
        concatenate_channels(upsample_2x(top), stages[2]), stages[2].channels, 1, False, False
    )
    levels = [
        x := make_block(concatenate_channels(upsample_2x(middle), stages[1]), 4 * width, 1, False, False)
    ]
    for skip in (middle, top):
        levels.append(
            x := make_block(
                concatenate_channels(make_conv(x, x.channels, 3, 2), skip),
                skip.channels,
                1,
                False,
                skip is top,
            )
        )
    outputs, hidden = [], max(4 * width, _CLASSES)
    for x in levels:
        classes = x
        for _ in range(2):
            spread = make_conv(classes, classes.channels, 3, group=classes.channels) if eleven else classes
            classes = make_conv(spread, hidden, 1 if eleven else 3)
        outputs += [
            make_conv(make_conv(make_conv(x, 64, 3), 64, 3), 64, act="linear"),
            make_conv(classes, _CLASSES, act="linear"),
        ]
    return outputs


def build_yolov6(width: int) -> list[Node]:
    """Each transposed convolution is written as upsampling and a 1x1 convolution, which is as much work."""
    unit = partial(make_conv, act="relu")

    def make_stack(x: Node, out: int, repeats: int) -> Node:
        for _ in range(repeats):
            x = unit(x, out, 3)
        return x

    x, stages = unit(make_input((640, 640)), width, 3, 2), []
    for repeats in (2, 4, 6, 2):
        stages.append(x := make_stack(unit(x, 2 * x.channels, 3, 2), 2 * x.channels, repeats))
    half = x.channels // 2
    y = unit(unit(make_sppf(unit(unit(unit(x, half), half, 3), half)), half), half, 3)
    x, lateral = unit(concatenate_channels(unit(x, half), y), x.channels), []
    for stage, out in ((2, 4 * width), (1, 2 * width)):
        lateral.append(unit(x, out))
        finer = unit(unit(stages[stage - 1], out), out, 3, 2)
        x = make_stack(
            unit(
                concatenate_channels(
                    make_conv(upsample_2x(lateral[-1]), out, act="linear"), unit(stages[stage], out), finer
                ),
                out,
            ),
            out,
            4,
        )
    levels = [x]
    for skip in reversed(lateral):
        levels.append(
            x := make_stack(concatenate_channels(unit(x, x.channels, 3, 2), skip), 2 * x.channels, 4)
        )
    stems = [make_conv(x, x.channels) for x in levels]
    return [make_conv(make_conv(x, x.channels, 3), out, act="linear") for x in stems for out in (4, _CLASSES)]


def build_yolov7_tiny() -> list[Node]:
    unit = partial(make_conv, act="leaky")

    def make_elan(x: Node, out: int) -> Node:
        parts = [unit(x, out // 2), unit(x, out // 2)]
        for _ in range(2):
            parts.append(unit(parts[-1], out // 2, 3))
        return unit(concatenate_channels(*parts), out)

    stages = [x := make_elan(unit(unit(make_input((640, 640)), 32, 3, 2), 64, 3, 2), 64)]
    for _ in range(3):
        stages.append(x := make_elan(make_max_pool(x, 2, 2), 2 * x.channels))
    tops = [x := unit(concatenate_channels(unit(make_spp(unit(x, 256)), 256), unit(x, 256)), 256)]
    for skip in (stages[2], stages[1]):
        half = x.channels // 2
        tops.append(x := make_elan(concatenate_channels(upsample_2x(unit(x, half)), unit(skip, half)), half))
    levels = [x]
    for skip in (tops[1], tops[0]):
        levels.append(x := make_elan(concatenate_channels(unit(x, skip.channels, 3, 2), skip), skip.channels))
    return [make_conv(unit(x, 2 * x.channels, 3), 3 * (5 + _CLASSES), act="linear") for x in levels]


def build_mobilenet_v2() -> list[Node]:
    """A classifier, for what a small input and depthwise layers cost."""
    x = make_conv(make_input((224, 224)), 32, 3, 2, "relu6")
    for out, repeats, stride in (
        (16, 1, 1),
        (24, 2, 2),
        (32, 3, 2),
        (64, 4, 2),
        (96, 3, 1),
        (160, 3, 2),
        (320, 1, 1),
    ):
        for index in range(repeats):
            y = x if out == 16 else make_conv(x, 6 * x.channels, act="relu6")
            y = make_conv(
                make_conv(y, y.channels, 3, 1 if index else stride, "relu6", y.channels), out, act="linear"
            )
            x = make_node("Add", x, y) if index else y
    return [make_conv(make_node("GlobalAveragePool", make_conv(x, 1280, act="relu6")), 1000, act="linear")]


@dataclass(frozen=True)
class PublishedModel:
    """One row of Rockchip's table."""

    outputs: Callable[[], list[Node]]
    gflops: float
    """As the model's authors count them: two for each multiplication."""
    fps: tuple[float, ...]
    """On each of `CHIPS`."""

    def build_graph(self) -> Graph:
        outputs = self.outputs()
        graph = Graph.from_outputs(outputs, [f"head_{index}" for index in range(len(outputs))])
        counted = sum(2 * node.inputs[1].size * math.prod(node.shape[2:]) for node in graph.convs) / 1e9
        if not math.isclose(counted, self.gflops, rel_tol=0.03):
            raise ValueError(f"This graph has {counted:.2f} GFLOPs, and the real model {self.gflops}.")
        return graph


ZOO = {
    "yolov5s_relu": PublishedModel(
        partial(build_yolov5, 32, 1, "relu"), 16.5, (25.5, 33.2, 66.1, 65.0, 20.2, 29.2)
    ),
    "yolov5n": PublishedModel(partial(build_yolov5, 16, 1), 4.5, (39.7, 47.4, 82.5, 112.7, 36.3, 53.2)),
    "yolov5s": PublishedModel(partial(build_yolov5, 32, 1), 16.5, (19.3, 23.6, 48.4, 57.5, 13.6, 20.0)),
    "yolov5m": PublishedModel(partial(build_yolov5, 48, 2), 49.0, (8.6, 10.8, 20.9, 23.7, 5.8, 8.5)),
    "yolov6n": PublishedModel(partial(build_yolov6, 16), 11.4, (48.8, 56.4, 106.4, 109.1, 37.8, 56.8)),
    "yolov6s": PublishedModel(partial(build_yolov6, 32), 45.3, (15.2, 17.3, 36.4, 35.0, 10.8, 16.3)),
    "yolov7-tiny": PublishedModel(build_yolov7_tiny, 13.8, (27.9, 36.5, 72.7, 74.8, 15.4, 22.4)),
    "yolov8n": PublishedModel(partial(build_yolov8, 16, 1, 256), 8.7, (34.0, 40.9, 73.5, 90.2, 24.0, 35.4)),
    "yolov8s": PublishedModel(partial(build_yolov8, 32, 1, 512), 28.6, (15.1, 18.4, 38.0, 40.8, 8.9, 13.1)),
    "yolov8m": PublishedModel(partial(build_yolov8, 48, 2, 576), 78.9, (6.5, 8.2, 16.2, 16.7, 3.9, 5.8)),
    "yolo11n": PublishedModel(
        partial(build_yolov8, 16, 1, 256, True), 6.5, (20.6, 34.0, 60.0, 77.9, 11.7, 17.0)
    ),
    "yolo11s": PublishedModel(
        partial(build_yolov8, 32, 1, 512, True), 21.5, (10.2, 16.7, 33.0, 38.2, 5.0, 7.3)
    ),
    "yolo11m": PublishedModel(
        partial(build_yolov8, 64, 1, 512, True), 68.0, (4.6, 6.5, 12.7, 14.6, 2.8, 4.0)
    ),
    "yolox_s": PublishedModel(partial(build_yolox, 32, 1), 26.8, (15.2, 18.3, 37.1, 41.5, 10.6, 15.7)),
    "yolox_m": PublishedModel(partial(build_yolox, 48, 2), 73.8, (6.6, 8.2, 16.0, 17.6, 4.6, 6.8)),
    "mobilenetv2": PublishedModel(build_mobilenet_v2, 0.6, (180.7, 281.3, 450.7, 467.0, 212.9, 322.3)),
}
