"""A build's NPU cost: the toolkit's layer list, joined with the estimate from the graph."""

import re

from converter.graph.cost import estimate_layer_milliseconds, estimate_npu_time
from converter.graph.graph import Graph
from converter.schemas.npu import LayerTime, Npu, NpuLayer
from converter.schemas.recipe import Recipe
from converter.targets import Target


def summarize_layer_table(table: list[NpuLayer], graph: Graph, target: Target, recipe: Recipe) -> Npu:
    """Return the cost for toolkit2, whose compiler lists its layers."""
    float16 = set(graph.nodes if recipe.precision == "float16" else recipe.float16_layers)
    if (times := estimate_layer_milliseconds(graph, target.name, float16)) is not None:
        # Where the compiler fused or split layers, the first row that bears one's name gets its time.
        names = re.compile("|".join(f"{name}(?![0-9])" for name in sorted(times, key=len, reverse=True)))
        matches = [names.match(layer.name) for layer in table]
        table = [
            layer.model_copy(update={"milliseconds": round(times.pop(name[0], 0.0) if name else 0.0, 4)})
            for layer, name in zip(table, matches, strict=True)
        ]
    return Npu(
        cycles=sum(layer.cycles or 0 for layer in table),
        float_layers=sum("FLOAT" in layer.dtype or "16" in layer.dtype for layer in table),
        cpu_layers=sum(layer.device != "NPU" for layer in table),
        milliseconds=estimate_npu_time(graph, target.name, float16),
        layers=table,
    )


def summarize_graph_cost(simulated: list[LayerTime], graph: Graph, target: Target) -> Npu:
    """Return the cost for toolkit 1.x, with the `simulated` layer times, or else estimated ones."""
    milliseconds = estimate_npu_time(graph, target.name)
    if simulated and milliseconds:
        basis = f"{milliseconds.basis} The times by layer are the simulator's, for a clock of 800 MHz."
        milliseconds = milliseconds.model_copy(update={"basis": basis})
    times = simulated or [
        LayerTime(name=name, op=graph[name].op, milliseconds=round(time, 4))
        for name, time in (estimate_layer_milliseconds(graph, target.name) or {}).items()
    ]
    layers = [NpuLayer(**dict(time), dtype="UINT8", device="NPU", cycles=None) for time in times]
    return Npu(cycles=None, float_layers=None, cpu_layers=None, milliseconds=milliseconds, layers=layers)
