"""The float network forward and back, to see where an error would hurt the detections.

This is Hutchinson's estimator of the diagonal of the Gauss-Newton matrix. The backward pass starts from
random signs on the outputs, each times its logit's importance. The square of the gradient at any value is
then, on average, the loss from a unit of squared error there: its *sensitivity*.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor

from converter.graph.graph import INPUT, Graph
from converter.quantization.importance import compute_importance
from converter.quantization.tuner.torch_graph import compile_node, to_batch
from converter.runtime.spec import Detector

GradientHook = Callable[[Tensor, Tensor], None]
"""Takes a tensor's value and gradient."""

_BATCH_VALUES = 32_000_000


def compute_batch_size(graph: Graph) -> int:
    values = sum(math.prod(node.shape) for node in graph.nodes.values())
    return int(np.clip(_BATCH_VALUES // values, 1, 4))


def split_batches(graph: Graph, images: list[np.ndarray]) -> list[list[np.ndarray]]:
    size = compute_batch_size(graph)
    return [images[start : start + size] for start in range(0, len(images), size)]


def flatten_positions(x: Tensor) -> Tensor:
    """Reshape NCHW to images x positions x channels."""
    return x.permute(0, 2, 3, 1).flatten(1, 2)


class Tracer:
    """Runs a graph on batches of images. Threads may share one."""

    def __init__(self, graph: Graph, detector: Detector) -> None:
        self._graph, self._detector = graph, detector
        self._steps = {node.name: compile_node(node) for node in graph.layers}

    def forward(self, batch: list[np.ndarray], with_gradient: bool = False) -> dict[str, Tensor]:
        tensors = {INPUT: to_batch(batch, self._detector.input).requires_grad_(with_gradient)}
        for name, step in self._steps.items():
            tensors[name] = step(tensors)
        return tensors

    def trace_gradients(
        self, batch: list[np.ndarray], hooks: Mapping[str, Iterable[GradientHook]], seed: int
    ) -> dict[str, Tensor]:
        """Run the forward and backward pass, call each tensor's `hooks`, and return all tensors."""
        tensors = self.forward(batch, with_gradient=True)
        values = {name: tensor.detach() for name, tensor in tensors.items()}
        for name, calls in hooks.items():
            for call in calls:
                tensors[name].register_hook(partial(call, values[name]))
        random = np.random.default_rng(seed)
        weights = [compute_importance(outputs, self._detector) for outputs in self.split_outputs(values)]
        gradients = [np.concatenate(output) for output in zip(*weights, strict=True)]
        for gradient in gradients:
            counted = np.flatnonzero(gradient)
            gradient.flat[counted] *= random.choice([-1, 1], len(counted))
        torch.autograd.backward(
            [tensors[name] for name in self._graph.output_names], list(map(torch.from_numpy, gradients))
        )
        return values

    def split_outputs(self, tensors: dict[str, Tensor]) -> list[list[np.ndarray]]:
        """Return the outputs of each image of a batch, in the layout that an engine returns."""
        outputs = [tensors[name].contiguous().numpy()[:, None] for name in self._graph.output_names]
        return [list(image) for image in zip(*outputs, strict=True)]
