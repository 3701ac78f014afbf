"""Attributing the quantization error to layers."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
import onnx
import torch
from torch import Tensor

from converter.common.concurrency import release_memory
from converter.graph.graph import INPUT, Graph
from converter.graph.runtime import OnnxRunner
from converter.quantization.fake_quant import QuantizedModel
from converter.quantization.tuner.budget import count_layer_error_images
from converter.quantization.tuner.sensitivity import Tracer
from converter.quantization.tuner.threads import map_on_threads, use_single_thread
from converter.quantization.tuner.torch_graph import compile_node
from converter.runtime.spec import Detector
from converter.schemas.quantization_error import LayerError


def compute_layer_errors(
    model: QuantizedModel,
    reference: Graph,
    images: list[np.ndarray],
    detector: Detector,
    scales: dict[str, Tensor] | None = None,
) -> list[LayerError]:
    """Return one row for each quantized tensor. The float `reference` has the channels before `scales`.

    A layer's share is the rounding and clipping error of its output and weights, weighted by sensitivity.
    """
    graph, tracer = model.graph, Tracer(reference, detector)
    names = [name for name in model.params if name != INPUT]
    factors = {name: scale[:, None, None] for name, scale in (scales or {}).items()}
    images = images[: count_layer_error_images(graph)]
    # One after the other, since each holds a copy of the weights and of every feature map.
    with use_single_thread():
        loss = _compute_losses(model, tracer, factors, names, images)
        release_memory()
        signal, noise = _compute_energies(
            _create_tensor_runner(model, names, detector), tracer, factors, names, images
        )
    total = sum(loss[name] for name in names) or 1.0
    snr = 10 * np.log10((signal + 1e-20) / (noise + 1e-10 * signal + 1e-20))
    return [
        LayerError(
            name=name, op=graph[name].op, snr_db=round(db, 2), share=round(100 * loss[name] / total, 2)
        )
        for name, db in zip(names, snr.tolist(), strict=True)
    ]


def _compute_losses(
    model: QuantizedModel,
    tracer: Tracer,
    factors: dict[str, Tensor],
    names: list[str],
    images: list[np.ndarray],
) -> Counter[str]:
    """Return the loss by quantized tensor. A convolution's weights count toward the next such tensor."""
    convs = {conv.name: compile_node(conv) for conv in model.with_rounded_weights().convs}

    def iter_errors(tensors: dict[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
        for name, step in convs.items():
            yield name, step(tensors) - tensors[name]
        for name in names:
            exact = tensors[name].numpy()
            yield name, torch.from_numpy(model.params[name].fake_quantize(exact) - exact)

    def measure_image(pixels: np.ndarray) -> Counter[str]:
        gradients: dict[str, Tensor] = {}

        def store_gradient(name: str, _: Tensor, gradient: Tensor) -> None:
            gradients[name] = gradient / factors.get(name, 1)

        tensors = tracer.trace_gradients(
            [pixels], {name: [partial(store_gradient, name)] for name in {*names, *convs}}, seed=0
        )
        for name, factor in factors.items():
            tensors[name] = tensors[name] * factor
        losses = Counter[str]()
        for name, error in iter_errors(tensors):
            owner = name
            while owner not in model.params and model.graph.consumers[owner]:
                owner = model.graph.consumers[owner][0].name
            losses[owner] += float(error.mul_(gradients[name]).square_().sum())  # type: ignore[assignment]
        return losses

    return sum(map_on_threads(measure_image, images), Counter[str]())


def _compute_energies(
    emulator: OnnxRunner,
    tracer: Tracer,
    factors: dict[str, Tensor],
    names: list[str],
    images: list[np.ndarray],
) -> np.ndarray:
    """Return the signal energy and the noise energy of each quantized tensor."""

    def measure_image(pixels: np.ndarray) -> list[tuple[float, float]]:
        tensors, energies = tracer.forward([pixels]), []
        for name, value in zip(names, emulator(pixels), strict=True):
            exact = tensors[name] * factors.get(name, 1)
            noise = exact - torch.from_numpy(value)
            energies.append((float(exact.square().sum()), float(noise.square_().sum())))
        return energies

    return np.sum(list(map_on_threads(measure_image, images)), axis=0).T


def _create_tensor_runner(model: QuantizedModel, names: list[str], detector: Detector) -> OnnxRunner:
    """Return a runner of the quantized model whose outputs are the tensors in `names`."""
    proto = model.to_onnx()
    del proto.graph.output[:]
    for name in names:  # As copies: ONNX Runtime loses a rounded tensor that is both read and an output.
        proto.graph.node.append(onnx.helper.make_node("Identity", [name], [f"{name}/out"]))
        proto.graph.output.append(onnx.helper.make_empty_tensor_value_info(f"{name}/out"))
    return OnnxRunner(proto.SerializeToString(), detector.input)
