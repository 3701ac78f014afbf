"""Checking a graph against the operators that each NPU generation supports."""

from collections import Counter

from converter.graph.graph import Graph
from converter.graph.node import Node
from converter.targets.profiles import NPU_PROFILES


def describe_unsupported_operators(graph: Graph) -> list[str]:
    """Return one message for each operator variant in `graph` that an NPU generation does not support."""
    counts = Counter(_get_variant(graph, node) for node in graph.layers)
    return [
        f"{variant} ({count} layer{'s' * (count > 1)}): "
        f"Rockchip lists it as not supported on {npu.chip_description}."
        for variant, count in counts.items()
        for npu in NPU_PROFILES.values()
        if variant in npu.unsupported_operators
    ]


def _get_variant(graph: Graph, node: Node) -> str:
    """Return the name under which `NpuProfile.unsupported_operators` would list `node`."""
    if node.op == "Softplus" and not graph.get_sole_consumer(node, "Tanh"):
        return "Softplus outside Mish"
    dilations = node.attrs.get("dilations", (1, 1))
    if node.op == "Conv" and 1 < min(dilations) < max(dilations):
        return "Conv with two different dilations"
    if node.op == "Pad" and len(node.inputs) > 2 and node.inputs[2] != 0:
        return "Pad with a value other than 0"
    return node.op
