"""The reference for ONNX: ONNX Runtime on the file's own nodes, up to the heads and in single precision."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from converter.frontends.image_input import from_nchw, to_nchw
from converter.frontends.onnx_file import load_onnx
from converter.frontends.parity import create_unoptimized_session
from converter.graph.topology import sort_topologically


def run(images: np.ndarray, path: Path, layouts: Mapping[str, Sequence[int]]) -> tuple[str, list[np.ndarray]]:
    source, *heads = layouts
    outputs = create_unoptimized_session(_cut_model(load_onnx(path), source, heads)).run(
        heads, {source: from_nchw(images, layouts[source])}
    )
    return f"ONNX Runtime {onnxruntime.__version__} on the source", to_nchw(outputs, layouts)


def _cut_model(model: onnx.ModelProto, source: str, heads: list[str]) -> bytes:
    graph = model.graph
    producers = {name: node for node in graph.node for name in node.output}
    needed = set(
        sort_topologically(heads, lambda name: producers[name].input if name and name in producers else [])
    )
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(filter(None, graph.node[index].output)):
            del graph.node[index]
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype("f"), tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT16:
            attribute.i = TensorProto.FLOAT
    for field in ("input", "output", "value_info"):
        graph.ClearField(field)
    graph.input.append(helper.make_tensor_value_info(source, TensorProto.FLOAT, None))
    graph.output.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in heads)
    model.ir_version = max(model.ir_version, 4)  # Before that, every weight had to be an input too.
    return model.SerializeToString()
