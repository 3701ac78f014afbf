"""Backpropagation from a graph's outputs to its input."""

from collections.abc import Callable

import numpy as np
import torch

from converter.graph.graph import INPUT, Graph
from converter.quantization.tuner.threads import use_single_thread
from converter.quantization.tuner.torch_graph import compile_node

type OutputGradients = Callable[[list[np.ndarray]], list[np.ndarray]]
"""Maps a graph's outputs to the gradient of an objective with respect to each of them."""


def compile_input_gradient(graph: Graph) -> Callable[[np.ndarray, OutputGradients], np.ndarray]:
    """Return a function that computes an objective's gradient with respect to a normalized NCHW input.

    It runs on one thread, so the result does not depend on the core count.
    """
    operators = {node.name: compile_node(node) for node in graph.layers}

    def compute_input_gradient(batch: np.ndarray, compute_output_gradients: OutputGradients) -> np.ndarray:
        with use_single_thread():
            image = torch.tensor(batch).contiguous(memory_format=torch.channels_last).requires_grad_()
            tensors = {INPUT: image}
            for name, operator in operators.items():
                tensors[name] = operator(tensors)
            outputs = [tensors[name] for name in graph.output_names]
            gradients = compute_output_gradients([output.detach().contiguous().numpy() for output in outputs])
            return torch.autograd.grad(outputs, image, list(map(torch.from_numpy, gradients)))[0].numpy()

    return compute_input_gradient
