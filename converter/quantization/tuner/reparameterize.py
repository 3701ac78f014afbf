"""Channel transformations that preserve the float function and reduce the quantization error."""

import numpy as np

from converter.graph.graph import Graph
from converter.graph.node import Node
from converter.quantization.minmax import Peaks
from converter.quantization.scheme import is_selection

ConvWeights = dict[str, tuple[np.ndarray, ...]]
"""Each convolution's weight and bias, by its name."""

_MIN_MIRROR_VALUES = 100_000
_PEAK_QUANTILE = 0.9
_HALF_OFFSET_SCENE_COUNT = 8
"""At this scene count half of the offset is applied, since few scenes estimate the midpoint poorly."""


def reparameterize_graph(
    graph: Graph, peaks: Peaks, scene_count: float, center: bool, mirror: bool
) -> tuple[Graph, Peaks]:
    """Return the transformed graph, and its peaks on the same images."""
    weights, peaks = {conv.name: conv.inputs[1:] for conv in graph.convs}, dict(peaks)
    midpoints = {}
    for name in _find_shiftable_tensors(graph) if center else []:
        above, below = np.quantile(peaks[name], _PEAK_QUANTILE, axis=0).astype(np.float32)
        midpoints[name] = (above - below) / 2 * scene_count / (scene_count + _HALF_OFFSET_SCENE_COUNT)
    for name, offset in _center_channels(graph, weights, midpoints).items():
        peaks[name] = peaks[name] + np.stack([-offset, offset])
    for node in graph.layers:
        if mirror and _can_mirror(graph, node, len(peaks[node.name])):
            negative = peaks[node.name][:, 0].max(axis=0) < 0
            _flip_channels(graph, weights, node, negative)
            mirrored = peaks[node.name][:, ::-1]
            for name in (node.inputs[0].name, node.name):
                peaks[name] = np.where(negative, mirrored, peaks[name])
    return graph.with_weights(weights), peaks


def _find_shiftable_tensors(graph: Graph) -> list[str]:
    """Return the tensors whose channel offsets every consumer's bias can cancel.

    A padded convolution cannot, since its padding is not offset. A residual Add propagates the offset.
    """
    shiftable: list[str] = []

    def can_cancel_offset(consumer: Node) -> bool:
        if consumer.op == "Conv":
            return (
                consumer.attrs["group"] == 1
                and not any(consumer.attrs["pads"])
                and not is_selection(consumer)
            )
        return consumer.name in shiftable

    for node in reversed(graph.layers):
        residual = node.op == "Add" and [producer.shape for producer in node.producers] == [node.shape] * 2
        inner = node not in graph.outputs and not is_selection(node)
        if (
            (node.op == "Conv" or residual)
            and inner
            and all(map(can_cancel_offset, graph.consumers[node.name]))
        ):
            shiftable.append(node.name)
    return shiftable


def _center_channels(
    graph: Graph, weights: ConvWeights, midpoints: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Center each channel on zero, since channels share a range. Return each tensor's subtracted offset."""
    offsets: dict[str, np.ndarray] = {}
    for node in graph.layers:
        carried = [offsets[producer.name] for producer in node.producers if producer.name in offsets]
        if node.op == "Add" and carried:
            offsets[node.name] = np.sum(carried, axis=0)
        elif node.op == "Conv":
            weight, bias = weights[node.name]
            if carried:
                bias = bias + weight.sum((2, 3)) @ carried[0]
            if node.name in midpoints:
                offset = midpoints[node.name]
                if total := graph.get_sole_consumer(node, "Add"):  # It is the sum that lives on.
                    offset = midpoints[total.name] - sum(
                        offsets.get(part.name, 0) for part in total.producers
                    )
                offsets[node.name] = offset
                bias = bias - offset
            weights[node.name] = weight, bias
    return offsets


def _can_mirror(graph: Graph, node: Node, image_count: int) -> bool:
    return (
        node.op == "LeakyRelu"
        and bool(node.attrs.get("alpha"))
        and node.inputs[0].op == "Conv"
        and graph.consumers[node.inputs[0].name] == [node]
        and all(
            consumer.op == "Conv" and not is_selection(consumer) for consumer in graph.consumers[node.name]
        )
        and int(np.prod(node.shape[2:])) * image_count >= _MIN_MIRROR_VALUES
    )


def _flip_channels(graph: Graph, weights: ConvWeights, leaky: Node, negative: np.ndarray) -> None:
    """Negate the channels that are never positive: they are linear, and then need no negative range."""
    weight, bias = weights[leaky.inputs[0].name]
    factor = np.where(negative, -leaky.attrs["alpha"], 1).astype(np.float32)
    weights[leaky.inputs[0].name] = weight * factor[:, None, None, None], bias * factor
    for consumer in graph.consumers[leaky.name]:
        (weight, bias), groups = weights[consumer.name], consumer.attrs["group"]
        signs = np.sign(factor).reshape(groups, -1).repeat(len(weight) // groups, axis=0)
        weights[consumer.name] = weight * signs[..., None, None], bias
