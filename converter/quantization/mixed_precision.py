"""Choosing the layers to run in float16 where 8 bits lose too much accuracy."""

from collections.abc import Iterator

from converter.graph.cost import estimate_layer_milliseconds
from converter.graph.graph import Graph
from converter.quantization.scheme import find_gated_activations, is_selection
from converter.quantization.tuner.equalization import EqualizationResult
from converter.targets import TARGETS
from converter.targets.latency import LATENCY_FITS

_CHIPS = [name for name in LATENCY_FITS if TARGETS[name].float16]
_CANDIDATE_COUNT = 8
"""Only the tensors and weights with the most loss are tried at each step."""


def estimate_slowdown(graph: Graph, float_layers: frozenset[str]) -> float:
    """Return the estimated percent of frame time that `float_layers` add, as the maximum over chips."""

    def estimate_milliseconds(chip: str, layers: frozenset[str]) -> float:
        return sum((estimate_layer_milliseconds(graph, chip, layers) or {}).values())

    return max(
        100 * (estimate_milliseconds(chip, float_layers) / estimate_milliseconds(chip, frozenset()) - 1)
        for chip in _CHIPS
    )


def iter_float_layer_sets(
    graph: Graph, equalized: EqualizationResult, max_slowdown: float
) -> Iterator[tuple[frozenset[str], float]]:
    """Yield growing sets of float layers within `max_slowdown`, each with its remaining loss fraction.

    Each step adds the layers that remove the most modeled loss per unit of time. A tensor is unquantized
    only when its producer and all its consumers run in float.
    """
    fused = _group_fused_layers(graph)
    needs = [
        (fused[name].union(*(fused[consumer.name] for consumer in graph.consumers[name])), loss)
        for name, loss in equalized.tensor_losses.items()
    ] + [(fused[name], loss) for name, loss in equalized.weight_losses.items()]
    total = sum(loss for _, loss in needs) or 1.0
    # The outputs stay in 8 bits for the board's decoder, and a selection loses nothing in them.
    always_8_bit = {*graph.output_names, *(conv.name for conv in graph.convs if is_selection(conv))}

    def compute_remaining_loss(layers: frozenset[str]) -> float:
        return sum(loss for needed, loss in needs if not needed <= layers) / total

    chosen, spent = frozenset[str](), 0.0
    while True:
        open_needs = [need for need in needs if not need[0] <= chosen and always_8_bit.isdisjoint(need[0])]
        largest = sorted(open_needs, key=lambda need: -need[1])[:_CANDIDATE_COUNT]
        costs = {chosen | needed: estimate_slowdown(graph, chosen | needed) for needed, _ in largest}
        affordable = [layers for layers, cost in costs.items() if cost <= max_slowdown]
        if not affordable:
            return
        chosen = max(
            affordable,
            key=lambda layers: (
                (compute_remaining_loss(chosen) - compute_remaining_loss(layers))
                / max(costs[layers] - spent, 0.01)
            ),
        )
        spent = costs[chosen]
        yield chosen, compute_remaining_loss(chosen)


def _group_fused_layers(graph: Graph) -> dict[str, frozenset[str]]:
    """Return, for each node, the nodes of its fused NPU layer: a convolution and its activation."""
    fused = {name: frozenset([name]) for name in graph.nodes}
    gated = find_gated_activations(graph)
    for node in graph.layers:
        consumers = graph.consumers[node.name]
        activation = gated.get(node.name) or [
            r for r in consumers if len(consumers) == 1 and r.spec.is_fusable
        ]
        names = fused[node.name].union(member.name for member in activation)
        fused |= dict.fromkeys(names, names)
    return fused
