"""How many images each step of the tuner uses. That depends on the model alone, never on the machine."""

import math

import numpy as np

from converter.graph.graph import Graph
from converter.quantization.tuner.sensitivity import compute_batch_size

_FITTING_BYTES = 1 << 30


def select_observed_images(graph: Graph, images: list[np.ndarray]) -> list[np.ndarray]:
    """Select the images for peaks and holdout, evenly spaced since `images` may be chronological."""
    count = min(len(images), _count_images_in_budget(graph, 1600e9, 48, 100))
    return [images[index] for index in np.linspace(0, len(images) - 1, count).round().astype(int)]


def count_sensitivity_images(graph: Graph) -> int:
    return _round_up_to_batches(graph, _count_images_in_budget(graph, 400e9, 16, 64))


def count_fitting_images(graph: Graph) -> int:
    """Return the image count for weight fitting, which holds one layer's activations for all of them."""
    largest = max(math.prod(conv.inputs[0].shape) for conv in graph.convs)
    return _round_up_to_batches(
        graph, int(np.clip(_FITTING_BYTES // (4 * largest), 8, count_sensitivity_images(graph)))
    )


def count_layer_error_images(graph: Graph) -> int:
    """Return the image count for the layer errors."""
    return _count_images_in_budget(graph, 8e9, 2, 4)


def _count_images_in_budget(graph: Graph, multiply_adds: float, min_count: int, max_count: int) -> int:
    """Return the number of forward passes that take about `multiply_adds`, within the limits."""
    multiply_adds_per_image = sum(math.prod(conv.shape[2:]) * conv.inputs[1].size for conv in graph.convs)
    return int(np.clip(multiply_adds // multiply_adds_per_image, min_count, max_count))


def _round_up_to_batches(graph: Graph, count: int) -> int:
    size = compute_batch_size(graph)
    return -(-count // size) * size
