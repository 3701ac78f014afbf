"""Finding the channels that may be rescaled, and those that must share a scale."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from converter.graph.graph import INPUT, Graph
from converter.graph.node import Node
from converter.quantization.scheme import find_gated_activations, is_selection
from converter.quantization.tuner.torch_graph import get_channel_slice


@dataclass(frozen=True)
class ChannelGroups:
    variables: dict[str, np.ndarray]
    """The index of the scale of each channel of each feature map. Scale 0 is fixed at 1."""
    count: int
    ceilings: dict[str, float]
    """Outputs of ReLU6 and the like. Scaling a channel up lowers its ceiling, which its range does anyway."""
    gated: dict[str, list[Node]]
    """The gated activations, such as SiLU, by producer. They are only approximately scale-equivariant."""


def group_channels(graph: Graph, through_gates: bool = True) -> ChannelGroups:
    starts = np.cumsum([1, *(node.channels for node in graph.nodes.values())])
    channel_ids = {
        name: np.arange(start, start + node.channels)
        for (name, node), start in zip(graph.nodes.items(), starts, strict=False)
    }
    gated = {
        name: nodes
        for name, nodes in find_gated_activations(graph).items()
        if through_gates and graph[name].op == "Conv" and set(graph.consumers[name]) <= set(nodes)
    }
    fixed = [INPUT, *graph.output_names, *(node.name for nodes in gated.values() for node in nodes[:-1])]
    links = [(channel_ids[name], channel_ids[nodes[-1].name]) for name, nodes in gated.items()]
    in_gates = {node for nodes in gated.values() for node in nodes}
    for node in graph.layers:
        if node not in in_gates:
            node_links = _link_channels(node, channel_ids)
            links += node_links or []
            fixed += [] if node_links is not None else [tensor.name for tensor in (*node.producers, node)]
    links += [(channel_ids[name], 0 * channel_ids[name]) for name in fixed]
    first, second = (np.concatenate(side) for side in zip(*links, strict=True))
    count, labels = connected_components(
        coo_array((np.ones(len(first)), (first, second)), (starts[-1],) * 2), False
    )
    return ChannelGroups(
        {name: labels[channels].astype(np.int64) for name, channels in channel_ids.items()},
        count,
        {node.name: float(node.inputs[2]) for node in graph.layers if _is_relu_n(node)},
        gated,
    )


def _is_relu_n(node: Node) -> bool:
    return node.op == "Clip" and bool(node.inputs[1] == 0)


def _link_channels(
    node: Node, channel_ids: dict[str, np.ndarray]
) -> list[tuple[np.ndarray, np.ndarray]] | None:
    """Return the pairs of channels that share a scale across `node`, or None if it blocks scaling."""
    sources, output = [channel_ids[producer.name] for producer in node.producers], channel_ids[node.name]
    if is_selection(node):
        return [(sources[0][np.nonzero(node.inputs[1])[1]], output)]
    if node.op == "Conv":  # Its weights take up any scale on either side.
        return []
    if node.spec.is_scale_equivariant or _is_relu_n(node):
        return [(sources[0], output)]
    if len(sources) == len(node.inputs):
        if node.op == "Concat" and node.attrs["axis"] == 1:
            return [(np.concatenate(sources), output)]
        if node.op == "Add" and len(sources[0]) == len(sources[1]):
            return [(source, output) for source in sources]
        if node.op == "Mul" and len(sources[0]) == len(sources[1]):
            value, gate = sources[::-1] if "Sigmoid" in node.inputs[0].op else sources
            return [(value, output), (gate, 0 * gate)]
    if node.op == "Slice" and (part := get_channel_slice(node)):
        return [(sources[0][part], output)]
    return None


def rescale_graph(graph: Graph, scales: dict[str, Tensor]) -> Graph:
    """Return the graph with each feature map's channels multiplied by `scales`."""
    weights = {}
    for conv in graph.convs:
        source, weight, bias = conv.inputs
        written, groups = scales[conv.name].numpy(), conv.attrs["group"]
        read = scales[source.name].numpy().reshape(groups, -1).repeat(len(weight) // groups, axis=0)
        weights[conv.name] = weight * (written[:, None] / read)[..., None, None], bias * written
    return graph.with_weights(weights)
