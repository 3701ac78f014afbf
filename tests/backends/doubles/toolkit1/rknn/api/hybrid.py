"""The hybrid config, as Rockchip's manual and the files that its users have posted show it."""

import numpy as np
from onnx import numpy_helper

from .arithmetic import compute_quant_params


def _name_layers(model, fault):
    """The tensor that each layer writes, by its name. A SiLU is one layer, named after both of its nodes."""
    nodes, layers = model.graph.node, {"images_999": "images"}
    names = {node.name: f"{node.op_type}_{node.name}_{len(nodes) - i}" for i, node in enumerate(nodes)}
    sigmoids = {node.name: node.input[0] for node in nodes if node.op_type == "Sigmoid"}
    for node in nodes:
        if node.op_type == "Mul" and sigmoids.get(node.input[1]) == node.input[0]:
            names[node.name] = f"{names.pop(node.input[1])}_{names[node.name]}"
    for number, (tensor, name) in enumerate(names.items()):
        unnamed = fault == "names" or (fault == "one_name" and tensor == "leaky1")
        layers[f"layer-{number}" if unnamed else name] = tensor
    for number, output in enumerate(model.graph.output):
        layers[f"attach_{'layer' if fault == 'names' else 'Conv_' + output.name}/out0_{number}"] = output.name
    return layers


def _make_entry(low, high):
    scale, zero = compute_quant_params(low, high)
    figures = {"max_value": [high], "min_value": [low], "zero_point": [zero], "scale": [scale]}
    return {"dtype": "asymmetric_affine", "method": "layer", **figures, "qtype": "u8"}


def _list_convolutions(model, layers):
    """Each one's layer, its input tensor and its weight's entry."""
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Conv":
            weight = weights[node.input[1]]
            layer = next(name for name, tensor in layers.items() if tensor == node.name)
            yield layer, node.input[0], _make_entry(float(weight.min()), float(weight.max()))


def make_entries(model, ranges, fault):
    layers = _name_layers(model, fault)
    written = {f"@{layer}:out0": _make_entry(*ranges[tensor]) for layer, tensor in layers.items()}
    for layer, source, weight in _list_convolutions(model, layers):
        scale = compute_quant_params(*ranges[source])[0] * weight["scale"][0]
        bias = {"max_value": None, "min_value": None, "zero_point": [0], "scale": [scale], "qtype": "i32"}
        written.update({f"@{layer}:weight": weight, f"@{layer}:bias": {**weight, **bias}})
    return written


def read(model, edited, fault):
    """The range of each tensor, and whether each bias has the scale that the runtime insists on."""
    layers, ranges, agree = _name_layers(model, fault), {}, True
    for layer, tensor in layers.items():
        entry = edited[f"@{layer}:out0"]
        limits = (*entry["min_value"], *entry["max_value"])
        scale, zero = compute_quant_params(*limits)
        assert np.isclose(entry["scale"][0], scale) and entry["zero_point"] == [zero], "the fields disagree"
        assert ranges.setdefault(tensor, limits) == limits, "an output differs from the layer that writes it"
    for layer, source, weight in _list_convolutions(model, layers):
        assert edited[f"@{layer}:weight"] == weight, "a weight's range was edited"
        product = compute_quant_params(*ranges[source])[0] * weight["scale"][0]
        agree &= abs(edited[f"@{layer}:bias"]["scale"][0] / product - 1) < 1e-5
    return ranges, bool(agree)
