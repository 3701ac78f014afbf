"""The minimum of gated activations such as SiLU, and of the tensors derived from them.

Such an activation has a shallow negative minimum, near which a large fraction of its values lie. Clipping
there would bias whole feature maps, which the noise model's independent errors do not describe. So the
ranges of these tensors extend to that minimum.
"""

import torch

from converter.graph.graph import Graph
from converter.quantization.scheme import find_gated_activations, is_data_movement
from converter.quantization.tuner.torch_graph import compile_activation

_INPUTS = torch.linspace(-8, 0, 801).view(1, 1, 1, -1)


def compute_lower_bounds(graph: Graph) -> dict[str, float]:
    """Return the lower bound of each tensor that has one."""
    lower_bounds = {}
    for nodes in find_gated_activations(graph).values():
        if all(node.op != "PRelu" for node in nodes):
            values = compile_activation(nodes)(_INPUTS).flatten()
            if values.min() < min(0, float(values[0])):
                lower_bounds[nodes[-1].name] = float(values.min())
    for node in graph.layers:
        known = [lower_bounds[producer.name] for producer in node.producers if producer.name in lower_bounds]
        if len(known) < len(node.producers):
            continue
        if node.op == "Add" and len(known) == 2:
            lower_bounds[node.name] = sum(known)
        elif is_data_movement(node):
            lower_bounds[node.name] = min(known)
    return lower_bounds
