"""Read an ONNX file."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from converter.frontends.decode.postprocessing import PostprocessingSubgraph
from converter.frontends.errors import (
    create_corrupt_model_error,
    create_quantized_model_error,
    translate_parse_errors,
)
from converter.frontends.metadata import read_metadata
from converter.frontends.reference import Reference
from converter.frontends.source import SourceModel
from converter.frontends.source_graph import SourceGraph
from converter.frontends.source_node import SourceNode
from converter.graph.node import OPSET
from converter.graph.topology import create_unsupported_operator_error

_QUANTIZED_OPERATORS = (
    "QuantizeLinear",
    "DequantizeLinear",
    "DynamicQuantizeLinear",
    "QLinearConv",
    "ConvInteger",
)


def load_onnx(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf")
    except (DecodeError, OSError, ValueError, onnx.checker.ValidationError) as error:
        raise create_corrupt_model_error(path, "ONNX model", error) from error
    if not model.graph.output or not model.opset_import:
        raise create_corrupt_model_error(path, "ONNX model", "it has no complete graph")
    return onnx.inliner.inline_local_functions(model) if model.functions else model


def read_onnx(path: Path) -> SourceModel:
    model = load_onnx(path)
    metadata = read_metadata({entry.key: entry.value for entry in model.metadata_props})
    for node in model.graph.node:
        if node.op_type in _QUANTIZED_OPERATORS:
            raise create_quantized_model_error(f"{node.op_type} nodes")
    outputs = [output.name for output in model.graph.output]
    try:
        graph = build_source_graph(model)
        cut = graph.trace_network(graph.find_heads(outputs))
    except LookupError, TypeError, ValueError:
        # The file is at fault only if ONNX's own checker rejects it. Otherwise this is a bug.
        with translate_parse_errors(path, "ONNX model", onnx.checker.ValidationError):
            onnx.checker.check_model(model)
        raise
    reference = Reference("onnx_model", (path, cut.layouts), cut.size_wh)
    return SourceModel(
        "ONNX",
        cut.nodes,
        reference,
        cut.size_wh or metadata.size_wh,
        classes=metadata.classes,
        postprocessing=PostprocessingSubgraph(graph, cut, outputs),
    )


def build_source_graph(model: onnx.ModelProto) -> SourceGraph:
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    graph = SourceGraph(constants={t.name: numpy_helper.to_array(t) for t in model.graph.initializer})
    for value in model.graph.input:
        if value.name not in graph.constants:
            dims = value.type.tensor_type.shape.dim
            graph.inputs[value.name] = [dim.dim_value if dim.dim_value > 0 else None for dim in dims]
    for node in model.graph.node:
        op = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
        attrs = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        attrs = {key: value.decode() if isinstance(value, bytes) else value for key, value in attrs.items()}
        if op == "Softmax":  # Before opset 13 it ran over all the axes from `axis` on.
            flattens = opsets.get(node.domain, OPSET) < 13
            attrs = {"axis": 1 if flattens else -1, "flattens": flattens, **attrs}
        compute = partial(_evaluate_onnx_node, node, opsets)
        name, inputs = node.name or node.output[0], list(_iter_input_names(node))
        graph.add_node(SourceNode(op, name, inputs, list(node.output), attrs, compute))
    return graph


def _iter_input_names(node: onnx.NodeProto) -> Iterator[str]:
    """Yield the node's inputs, then the tensor names that its subgraphs use."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _iter_input_names(inner)


def _evaluate_onnx_node(node: onnx.NodeProto, opsets: dict[str, int], *values: Any) -> Any:
    if node.op_type == "Constant" and node.attribute[0].name == "value":
        return [numpy_helper.to_array(node.attribute[0].t)]
    from onnx.reference import ReferenceEvaluator

    feeds = {name: value for name, value in zip(node.input, values, strict=False) if name}
    inputs, outputs = (
        [helper.make_empty_tensor_value_info(n) for n in names] for names in (feeds, node.output)
    )
    try:
        single_node_graph = helper.make_graph([node], "node", inputs, outputs)
        return ReferenceEvaluator(single_node_graph, opsets=opsets).run(None, feeds)
    except (RuntimeError, TypeError, ValueError, LookupError) as error:
        raise create_unsupported_operator_error(
            f"the operator {node.op_type} ({str(error)[:100]})"
        ) from error
