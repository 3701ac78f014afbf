"""Estimating a graph's NPU time without a toolkit, from the fits in `converter.targets.latency`."""

import math
from collections import defaultdict
from collections.abc import Collection

import numpy as np

from converter.graph.graph import Graph
from converter.graph.node import Node
from converter.graph.operators import NPU_CHANNEL_BLOCK
from converter.schemas.npu import Milliseconds
from converter.targets.latency import LATENCY_FITS, Workload

_MIN_FITTED_MULTIPLICATIONS = 300e6
"""The multiplication count of the smallest model in the fit."""
_EXTRAPOLATION_FACTOR = 1.5
"""Multiplies the upper bound once for each caveat. It is a chosen value, not a measured one."""


def compute_layer_workloads(graph: Graph, float16: Collection[str] = ()) -> dict[str, np.ndarray]:
    """Return each NPU layer's `Workload` by name. An activation counts toward its producer.

    `float16` names the layers that run in float16. A tensor between the two precisions costs a conversion.
    """
    work: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(Workload._fields)))
    for node in graph.layers:
        source = _find_activation_source(node)
        if source is not None and (
            source is not node.inputs[0] or not node.spec.is_activation or node.spec.is_clamp
        ):
            continue  # A ReLU is free, and SiLU, Mish and hard-swish count once, at their first node.
        node_workload = (
            Workload(activations=math.prod(node.shape)) if source else _compute_node_workload(node)
        )
        work[(source or node).name] += np.multiply(node_workload, 2 if node.name in float16 else 1)
    for name, node in graph.nodes.items():
        boundary_consumers = [
            r for r in graph.consumers.get(name, []) if (r.name in float16) != (name in float16)
        ]
        if boundary_consumers and node is not graph.image:
            charged = node if name in float16 else boundary_consumers[0]
            work[(_find_activation_source(charged) or charged).name] += Workload(
                bytes_moved=3 * math.prod(node.shape)
            )
    return dict(work)


def compute_total_workload(graph: Graph, float16: Collection[str] = ()) -> Workload:
    return Workload(*np.sum(list(compute_layer_workloads(graph, float16).values()), axis=0))


def estimate_layer_milliseconds(
    graph: Graph, target: str, float16: Collection[str] = ()
) -> dict[str, float] | None:
    """Return each layer's estimated time, or None if `target` has no latency fit."""
    if (fit := LATENCY_FITS.get(target)) is None:
        return None
    return {
        name: float(work @ fit.nanoseconds) / 1e6
        for name, work in compute_layer_workloads(graph, float16).items()
    }


def estimate_npu_time(graph: Graph, target: str, float16: Collection[str] = ()) -> Milliseconds | None:
    """Return the estimated NPU time of one frame with its interval, or None if `target` has no fit."""
    if (fit := LATENCY_FITS.get(target)) is None:
        return None
    work = compute_total_workload(graph, float16)
    estimate = float(np.dot(work, fit.nanoseconds)) / 1e6
    fitted = (fit.proxy_chip or target).upper()
    caveats = []
    if fit.proxy_chip:
        caveats.append(f"It is borrowed: nothing is published for the {target.upper()}, which may be slower.")
    if float16:
        caveats.append("None of those models has float16 layers.")
    if work.multiplications < _MIN_FITTED_MULTIPLICATIONS:
        caveats.append("This model is smaller than any of them.")
    basis = f"An estimate, fitted to Rockchip's published times on the {fitted} at its highest clock."
    return Milliseconds(
        estimate=round(estimate, 2),
        low=round(estimate / (1 + fit.max_error), 2),
        high=round(estimate / (1 - fit.max_error) * _EXTRAPOLATION_FACTOR ** len(caveats), 2),
        basis=" ".join([basis, *caveats]),
    )


def _find_activation_source(node: Node) -> Node | None:
    """Return the layer to whose activation `node` belongs, or None if `node` is a layer itself."""
    if node.spec.is_activation:
        return _find_activation_source(node.inputs[0]) or node.inputs[0]
    if node.op == "Mul" and len(node.producers) == 2:
        first, second = (_find_activation_source(producer) or producer for producer in node.producers)
        return first if first is second else None
    return None


def _compute_node_workload(node: Node) -> Workload:
    written = math.prod(node.shape)
    read = written if node.op == "Slice" else sum(math.prod(producer.shape) for producer in node.producers)
    if not node.spec.has_weights:
        return Workload(bytes_moved=read + written, softmax=written * (node.op == "Softmax"))
    weights = node.inputs[1]
    pixels = math.prod((node if node.op == "Conv" else node.inputs[0]).shape[2:])
    blocks = math.prod(math.ceil(channels / NPU_CHANNEL_BLOCK) for channels in weights.shape[:2])
    cycles = blocks * math.prod(weights.shape[2:]) * pixels
    return Workload(weights.size * pixels, cycles, read + written + weights.size)
