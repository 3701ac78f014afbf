"""Where rounding adds error, and which tensors share one range so that they are rounded only once."""

from collections.abc import Collection
from dataclasses import dataclass

from scipy.cluster.hierarchy import DisjointSet

from converter.graph.graph import INPUT, Graph
from converter.graph.node import Node
from converter.graph.operators import CLAMP_OPERATORS, DISCARDING_OPERATORS
from converter.quantization.scheme import QuantizationScheme, is_data_movement, list_quantized_tensors


@dataclass(frozen=True)
class ConcatBranch:
    """An input of a concatenation that has other consumers.

    A separate range gives those consumers a finer scale, but the concatenation then requantizes it.
    """

    source: str
    concat: str
    start: int
    stop: int
    """Its channels in the concatenation end here."""


def find_noise_site(graph: Graph, name: str) -> str:
    """Return the tensor at which `name` is measured: after any operators that discard values."""
    while consumer := graph.get_sole_consumer(graph[name], *DISCARDING_OPERATORS):
        name = consumer.name
    return name


def list_noise_sites(
    graph: Graph, scheme: QuantizationScheme, float_layers: Collection[str] = ()
) -> list[str]:
    """Return the tensors at which new values are rounded and clipped."""
    sites = [
        find_noise_site(graph, name)
        for name in list_quantized_tensors(graph, scheme, float_layers)
        if name not in (INPUT, *graph.output_names) and not is_data_movement(graph[name])
    ]
    return list(dict.fromkeys(sites))


def find_branches(graph: Graph, scheme: QuantizationScheme) -> list[ConcatBranch]:
    """Return the branches, or none if the NPU requires a concatenation to share its inputs' range."""
    if scheme.npu.requires_shared_ranges:
        return []
    concat_branches = []
    for concat in (node for node in graph.layers if node.op == "Concat" and node.attrs["axis"] == 1):
        start = 0
        for part in concat.inputs:
            channels = part.shape[1]
            if isinstance(part, Node) and _has_other_consumers(graph, part, concat):
                concat_branches.append(ConcatBranch(part.name, concat.name, start, start + channels))
            start += channels
    return concat_branches


def _has_other_consumers(graph: Graph, part: Node, concat: Node) -> bool:
    """Ignore pools, which in SPP lead to the same concatenation."""
    if any(consumer is not concat and consumer.op != "MaxPool" for consumer in graph.consumers[part.name]):
        return True
    return part.op == "Resize" and len(graph.consumers[part.inputs[0].name]) > 1


def assign_range_indices(graph: Graph, separate_branches: Collection[ConcatBranch]) -> dict[str, int]:
    """Return each tensor's range index. Only `separate_branches` keep a separate range."""
    groups, cut = DisjointSet(graph.nodes), {(branch.source, branch.concat) for branch in separate_branches}
    for node in graph.layers:
        if is_data_movement(node) or graph.get_sole_consumer(node.producers[0], *CLAMP_OPERATORS):
            for producer in node.producers:
                if (producer.name, node.name) not in cut:
                    groups.merge(producer.name, node.name)
    numbers: dict[str, int] = {}
    return {name: numbers.setdefault(groups[name], len(numbers)) for name in graph.nodes}
