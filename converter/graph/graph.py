"""A network of nodes whose names are stable across rewrites."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from converter.graph.node import Node, list_nodes, rewrite_nodes

INPUT = "images"


@dataclass(frozen=True, eq=False)
class Graph:
    """Named nodes and their topology. A node's name is also that of its tensor and its NPU layer."""

    outputs: list[Node]

    @classmethod
    def from_outputs(cls, outputs: Sequence[Node], output_names: Sequence[str]) -> Graph:
        """Number the unnamed nodes by operator in topological order: conv0, leaky0, conv1."""
        used_names = {node.name for node in list_nodes(outputs)}
        counts: Counter[str] = Counter()
        names = dict(zip(outputs, output_names, strict=True))
        replacements: dict[Node, Node] = {}
        for node in list_nodes(outputs):
            name = names.get(node) or node.name or INPUT * (node.op == "Image")
            while not name or (name in used_names and name != node.name and node not in names):
                name = f"{node.spec.name_prefix or node.op.lower()}{counts[node.op]}"
                counts[node.op] += 1
            inputs = tuple(replacements[value] if isinstance(value, Node) else value for value in node.inputs)
            replacements[node] = replace(node, inputs=inputs, name=name)
        return cls([replacements[node] for node in outputs])

    def apply_rule(self, rule: Callable[[Node, bool], Node | None]) -> Graph:
        """Apply `rule` to each node. Remaining nodes keep their names, and new nodes get unused numbers."""
        return Graph.from_outputs(rewrite_nodes(self.outputs, rule), self.output_names)

    def with_weights(self, weights: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Graph:
        """Return the graph with the weight and bias of the convolutions in `weights` replaced."""
        replacements: dict[Node, Node] = {}
        for node in list_nodes(self.outputs):
            inputs = [replacements[value] if isinstance(value, Node) else value for value in node.inputs]
            inputs[1:] = weights.get(node.name, inputs[1:])
            replacements[node] = replace(node, inputs=tuple(inputs))
        return Graph([replacements[node] for node in self.outputs])

    def __getitem__(self, name: str) -> Node:
        return self.nodes[name]

    @cached_property
    def nodes(self) -> dict[str, Node]:
        """By name, in topological order. The input is first."""
        return {node.name: node for node in list_nodes(self.outputs)}

    @property
    def image(self) -> Node:
        return self.nodes[INPUT]

    @cached_property
    def layers(self) -> list[Node]:
        """All nodes except the input."""
        return list(self.nodes.values())[1:]

    @cached_property
    def convs(self) -> list[Node]:
        return [node for node in self.layers if node.op == "Conv"]

    @property
    def output_names(self) -> list[str]:
        return [node.name for node in self.outputs]

    @cached_property
    def consumers(self) -> dict[str, list[Node]]:
        consumers = defaultdict(list)
        for node in self.layers:
            for producer in dict.fromkeys(node.producers):
                consumers[producer.name].append(node)
        return consumers

    def get_sole_consumer(self, node: Node, *ops: str) -> Node | None:
        """Return the consumer of `node` if it is the only one and its operator is in `ops`."""
        consumers = self.consumers[node.name]
        return consumers[0] if len(consumers) == 1 and consumers[0].op in ops else None
