"""Where and how an NPU quantizes to 8 bits. The tuner and the emulator both follow these rules."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from converter.graph.graph import Graph
from converter.graph.node import Node
from converter.quantization.params import QuantParams
from converter.targets.profiles import NpuProfile


@dataclass(frozen=True)
class QuantizationScheme:
    """An NPU generation's quantization rules, and the granularity of the weight scales."""

    npu: NpuProfile
    per_channel: bool

    @property
    def steps(self) -> int:
        return QuantParams.count_steps(self.npu.number_format)

    def get_tensor_params(self, limits: tuple[float, float]) -> QuantParams:
        return QuantParams(self.npu.number_format, *limits)

    def get_symmetric_operand(self, node: Node) -> Node | None:
        """Return the MatMul operand that the NPU requantizes with a symmetric range, if any."""
        product = node.op == "MatMul" and len(node.producers) == 2
        return node.producers[1] if product and self.npu.has_symmetric_matmul else None

    def compute_weight_params(self, weight: np.ndarray) -> QuantParams:
        return QuantParams.from_weight(self.npu.number_format, weight, self.per_channel)


def is_selection(node: Node) -> bool:
    """Whether this is a convolution that only picks values, as in Focus or a channel shuffle."""
    if node.op != "Conv" or node.attrs["group"] > 1 or node.inputs[2].any():
        return False
    weight = node.inputs[1].reshape(node.channels, -1)
    return np.count_nonzero(weight) == node.channels and bool((weight.sum(axis=1) == 1).all())


def is_data_movement(node: Node) -> bool:
    """Whether each output value is one of the input values."""
    nearest = node.op == "Resize" and node.attrs.get("mode", "nearest") == "nearest"
    return node.spec.is_data_movement or nearest or is_selection(node)


def find_gated_activations(graph: Graph) -> dict[str, list[Node]]:
    """Return the nodes of each Mish, SiLU and hard-swish, which the NPU fuses, by their input's name."""
    activations = {}
    for node in graph.layers:
        if node.op != "Mul" or len(node.producers) != 2:
            continue
        for source, gate in (node.producers, node.producers[::-1]):
            inner = []
            while gate is not source and gate.spec.is_fusable:
                inner.append(gate)
                gate = gate.inputs[0]
            if gate is source and inner:
                activations[source.name] = [*reversed(inner), node]
    return activations


def list_quantized_tensors(
    graph: Graph, scheme: QuantizationScheme, float_layers: Collection[str] = ()
) -> list[str]:
    """Return the 8-bit tensors in topological order, including float outputs with an 8-bit consumer."""
    gated = find_gated_activations(graph)
    fused = {node.name for nodes in gated.values() for node in nodes[:-1]}
    if scheme.npu.fuses_convolutions:
        for conv in graph.convs:
            consumers = graph.consumers[conv.name]
            if conv.attrs["group"] > 1:
                continue
            if conv.name in gated and len(consumers) == 2:
                fused.add(conv.name)
            elif len(consumers) == 1 and conv not in graph.outputs:
                consumer = consumers[0]
                # Of two convolutions that feed an Add, only one can take it in.
                if consumer.spec.is_fusable or (
                    consumer.op == "Add"
                    and fused.isdisjoint(producer.name for producer in consumer.producers)
                ):
                    fused.add(conv.name)
    fused |= {name for name in float_layers if all(r.name in float_layers for r in graph.consumers[name])}
    return [name for name in graph.nodes if name not in fused]


def group_shared_ranges(graph: Graph, nodes: list[Node]) -> list[list[str]]:
    """Group all tensors so that the inputs and the output of each of `nodes` share one range."""
    groups = DisjointSet(graph.nodes)
    for node in nodes:
        for producer in node.producers:
            groups.merge(producer.name, node.name)
    members: dict[str, list[str]] = {}
    for name in graph.nodes:
        members.setdefault(groups[name], []).append(name)
    return list(members.values())
