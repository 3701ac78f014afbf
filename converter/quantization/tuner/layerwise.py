"""Rounding the weights in layer order, so that each layer compensates for the errors of earlier ones.

Activations stay in float, and their rounding is modeled as white noise. Fitting to quantized activations
overfits to the few clipped values, and is less accurate.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from converter.common.progress import track_progress
from converter.graph.graph import INPUT
from converter.graph.node import Node
from converter.quantization.fake_quant import QuantizedModel
from converter.quantization.params import QuantParams
from converter.quantization.scheme import is_selection
from converter.quantization.tuner.gptq import fit_weights
from converter.quantization.tuner.sensitivity import split_batches
from converter.quantization.tuner.statistics import ConvSamples
from converter.quantization.tuner.threads import map_on_threads
from converter.quantization.tuner.torch_graph import compile_node, pad_input, to_batch
from converter.runtime.spec import Preprocessing

_MAX_BIAS_CODE = 2**30

PendingLayers = list[tuple[str, Callable[[dict[str, Tensor]], Tensor], set[str]]]
"""Layers that have yet to run: each one's name, its function, and the tensors that nothing needs after it."""


def fit_layers(
    model: QuantizedModel,
    images: list[np.ndarray],
    spec: Preprocessing,
    samples: dict[str, ConvSamples],
    scales: dict[str, Tensor],
) -> QuantizedModel:
    """Fit all convolutions. The graph of `model` is already rescaled, and `samples` are unscaled."""
    graph, fitted = model.graph, {}
    streams = [{INPUT: to_batch(batch, spec)} for batch in split_batches(graph, images)]
    reads = Counter(producer.name for node in graph.layers for producer in node.producers)
    pending: PendingLayers = []
    for node in track_progress(graph.layers, "Fitting weights", len(graph.layers)):
        if node.op == "Conv" and not is_selection(node):
            sample = samples[node.name]
            work = zip(streams, sample.positions, strict=True)
            patches = list(map_on_threads(partial(_run_pending_layers, pending, node), work))
            pending = []
            fitted[node.name] = _fit_convolution(model, node, patches, sample, scales[node.name])
            node = node.with_inputs(node.inputs[0], *fitted[node.name])
        sources = [producer.name for producer in node.producers]
        reads.subtract(sources)
        finished = {name for name in (*sources, node.name) if not reads[name]}
        pending.append((node.name, compile_node(node), finished))
    return replace(model, graph=graph.with_weights(fitted))


def _run_pending_layers(
    pending: PendingLayers, conv: Node, batch: tuple[dict[str, Tensor], Tensor]
) -> Tensor:
    """Run one batch up to `conv`, and return its input patches at the sampled positions."""
    tensors, positions = batch
    for name, step, finished in pending:
        tensors[name] = step(tensors)
        for done in finished:
            del tensors[done]
    return _extract_patches(conv, tensors[conv.inputs[0].name], positions)


def _extract_patches(conv: Node, source: Tensor, positions: Tensor) -> Tensor:
    """Return the input patch at each position: groups x rows x (kernel taps x input channels per group)."""
    width = conv.shape[3]
    taps_y, taps_x = (
        torch.arange(size) * dilation
        for size, dilation in zip(conv.inputs[1].shape[2:], conv.attrs["dilations"], strict=True)
    )
    stride_y, stride_x = conv.attrs["strides"]
    row = (positions // width * stride_y)[..., None, None] + taps_y[:, None]
    column = (positions % width * stride_x)[..., None, None] + taps_x
    padded = pad_input(source, conv).permute(0, 2, 3, 1)
    flat = (torch.arange(len(source))[:, None, None, None] * padded.shape[1] + row) * padded.shape[2] + column
    patches = padded.reshape(-1, source.shape[1]).index_select(0, flat.flatten())
    groups = conv.attrs["group"]
    by_group = patches.view(positions.numel(), -1, groups, source.shape[1] // groups).permute(2, 0, 1, 3)
    return by_group.flatten(2).contiguous()


def _compute_input_noise(model: QuantizedModel, conv: Node) -> float:
    """Return the variance that rounding adds to the input of `conv`. Pixels are exact."""
    source = conv.inputs[0]
    while is_selection(source):
        source = source.inputs[0]
    exact = source.name == INPUT or source.name not in model.params
    return 0.0 if exact else float(model.params[source.name].scale) ** 2 / 12


def _fit_convolution(
    model: QuantizedModel, conv: Node, patches: list[Tensor], sample: ConvSamples, scale: Tensor
) -> tuple[np.ndarray, np.ndarray]:
    """Return the fitted weight and bias of `conv`."""
    scheme = None if conv.name in model.float_layers else model.scheme
    weight = torch.tensor(conv.inputs[1]).permute(0, 2, 3, 1)
    groups = conv.attrs["group"]
    inputs = torch.cat(patches, 1)
    patches.clear()
    targets = (
        (torch.cat(sample.outputs).flatten(0, 1) * scale)
        .unflatten(1, (groups, -1))
        .transpose(0, 1)
        .contiguous()
    )
    grouped = weight.reshape(groups, len(weight) // groups, -1)
    rounded, bias = fit_weights(
        grouped,
        inputs,
        targets,
        torch.cat(sample.weights).flatten(),
        scheme,
        _compute_input_noise(model, conv),
    )
    new_weight = rounded.reshape(weight.shape).permute(0, 3, 1, 2).contiguous().numpy()
    if scheme and scheme.per_channel and conv.inputs[0].name in model.params:
        _limit_bias_code(new_weight, bias.flatten().numpy(), model.params[conv.inputs[0].name])
    return new_weight, bias.flatten().numpy()


def _limit_bias_code(weight: np.ndarray, bias: np.ndarray, source: QuantParams) -> None:
    """Keep the bias of a dead channel, whose weight scale is nearly zero, within int32.

    One weight is set to a negligible value that still gives a sufficient scale.
    """
    needed = np.abs(bias) / (_MAX_BIAS_CODE * source.scale) * source.steps
    dead = np.abs(weight).max(axis=(1, 2, 3)) < needed
    weight[dead] = 0
    weight[dead, 0, 0, 0] = needed[dead]
