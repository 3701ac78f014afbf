"""Per-tensor uint8, with every layer's output rounded."""

import copy

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper


def compute_quant_params(low, high):
    low, high = min(low, 0), max(high, 0)
    scale = (high - low) / 255 or 1.0
    return scale, round(-low / scale)


def _create_runner(model, settings):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )

    def run_model(pixels):
        values = (
            (pixels[..., ::-1] if settings["swap"] else pixels) - np.array(settings["mean"])
        ) / settings["std"]
        return session.run(None, {"images": values.transpose(2, 0, 1)[None].astype(np.float32)})

    return run_model


def observe_ranges(model, images, settings):
    model = copy.deepcopy(model)
    names = ["images"] + [node.output[0] for node in model.graph.node]
    del model.graph.output[:]
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    run = _create_runner(model, settings)
    tensors = np.array([[(x.min(), x.max()) for x in run(pixels)] for pixels in images])
    shrink = 1 if settings["algorithm"] == "normal" else 0.9
    return {
        name: (float(tensors[:, i, 0].min()) * shrink, float(tensors[:, i, 1].max()) * shrink)
        for i, name in enumerate(names)
    }


def create_quantized_runner(model, built):
    graph = model.graph
    for tensor in graph.initializer:
        if len(tensor.dims) == 4:
            weight = numpy_helper.to_array(tensor)
            scale, zero = compute_quant_params(float(weight.min()), float(weight.max()))
            rounded = (np.clip(np.rint(weight / scale) + zero, 0, 255) - zero) * scale
            tensor.CopyFrom(numpy_helper.from_array(rounded.astype(np.float32), tensor.name))
    nodes = [copy.deepcopy(node) for node in graph.node]
    del graph.node[:]
    for node in nodes:
        name = node.output[0]
        if name not in built["ranges"]:  # Inside a fused layer.
            graph.node.append(node)
            continue
        scale, zero = compute_quant_params(*built["ranges"][name])
        for part, value in (("scale", scale), ("low", -zero), ("high", 255 - zero)):
            graph.initializer.append(numpy_helper.from_array(np.array(value, np.float32), f"{name}.{part}"))
        node.output[0] = f"{name}.0"
        graph.node.append(node)
        graph.node.append(helper.make_node("Div", [f"{name}.0", f"{name}.scale"], [f"{name}.1"]))
        graph.node.append(helper.make_node("Round", [f"{name}.1"], [f"{name}.2"]))
        graph.node.append(
            helper.make_node("Clip", [f"{name}.2", f"{name}.low", f"{name}.high"], [f"{name}.3"])
        )
        graph.node.append(helper.make_node("Mul", [f"{name}.3", f"{name}.scale"], [name]))
    return _create_runner(model, built)
