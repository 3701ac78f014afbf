"""Cut a TensorFlow graph at its heads, and translate both parts with tf2onnx.

The kernels bypass tf2onnx as plain arrays, since it would hold many copies of them.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf  # noqa: TID251
from tensorflow.python.framework import op_def_registry  # noqa: TID251
from tf2onnx import handler, tfonnx  # noqa: TID251

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.frontends.errors import (
    create_corrupt_model_error,
    create_quantized_model_error,
    translate_parse_errors,
)
from converter.frontends.image_input import DEFAULT_TRACE_SIZE, infer_image_layout, require_single_input
from converter.frontends.runners.tensorflow_flat import DEAD_TENSOR, FlatGraph, get_node_name
from converter.frontends.source_node import SourceNode
from converter.frontends.translation import TENSORFLOW_ROLES, Translation, partition_postprocessing
from converter.graph.heads import find_heads_by_operator
from converter.graph.topology import create_unsupported_operator_error, sort_topologically

_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_INPUTS = ("Placeholder", "PlaceholderWithDefault")


def run(path: Path) -> Translation:
    flat = FlatGraph(path)

    def get_op(name: str) -> str:
        return flat.nodes[name].op

    inputs = [name for name, node in flat.nodes.items() if node.op in _INPUTS]
    for name in sort_topologically(list(map(get_node_name, flat.outputs)), flat.get_input_nodes):
        if name not in flat.nodes and name != get_node_name(DEAD_TENSOR):
            raise create_corrupt_model_error(
                path, "TensorFlow model", f"it reads the node {name!r}, which it does not have"
            )
    heads = find_heads_by_operator(
        inputs, list(map(get_node_name, flat.outputs)), flat.get_input_nodes, get_op, TENSORFLOW_ROLES
    )
    needed = sort_topologically(heads, flat.get_input_nodes)
    for name in needed:
        _check_node(name, flat)
    source = require_single_input([name for name in needed if name in inputs])
    declared = flat.nodes[source].attr["shape"].shape
    shape = [dim.size if dim.size > 0 else None for dim in declared.dim] or [None, None, None, 3]
    axes, size = infer_image_layout(shape)
    width, height = size or DEFAULT_TRACE_SIZE

    kernels = {}
    for name in needed:
        value = flat.get_value(name)
        if value is not None and value.ndim == 4 and value.dtype == np.float32 and value.size > 4096:
            kernels[f"{name}:0"] = value
    np.savez("kernels.npz", allow_pickle=False, **kernels)
    image, head_tensors = f"{source}:0", [f"{name}:0" for name in heads]

    def build_network(image_shape: list[int | None]) -> Any:
        input_shapes = {image: image_shape} | {name: kernel.shape for name, kernel in kernels.items()}
        return _build_subgraph(flat, needed, input_shapes)

    traced = build_network([(1, shape[axes.index(1)], height, width)[axis] for axis in axes])
    with translate_parse_errors(path, "TensorFlow model", LookupError, ValueError, tf.errors.OpError):
        network_onnx = _to_onnx(traced, [image, *kernels], head_tensors)
    at_any_size = build_network([None if axis != 1 else shape[axes.index(1)] for axis in axes])
    Path("cut.pb").write_bytes(at_any_size.SerializeToString())
    postprocessing, untranslated = _translate_postprocessing(
        flat, image, head_tensors, _import_graph(at_any_size)
    )
    return Translation(network_onnx, postprocessing, untranslated, flat.outputs, image, shape, Path.cwd())


def _translate_postprocessing(
    flat: FlatGraph, image: str, heads: list[str], network: Any
) -> tuple[bytes | None, list[SourceNode]]:
    """Return the arithmetic after the heads as ONNX with a dynamic size, and the other nodes."""

    def get_inputs(tensor: str) -> list[str]:
        return flat.get_input_tensors(get_node_name(tensor))

    def get_op(tensor: str) -> str:
        name = get_node_name(tensor)
        return "Const" if name in flat.variables else flat.nodes[name].op if name in flat.nodes else ""

    def create_nodes(tensors: list[str]) -> list[SourceNode]:
        return [
            SourceNode(f"tf.{get_op(tensor)}", get_node_name(tensor), get_inputs(tensor), [tensor])
            for tensor in tensors
        ]

    parts = partition_postprocessing(image, heads, flat.outputs, get_inputs, get_op)
    if parts.outputs:
        # A decode that cannot be translated is left unread, and the model's notes say so.
        with suppress(LookupError, TypeError, ValueError, tf.errors.OpError):
            input_shapes = {tensor: network.get_tensor_by_name(tensor).shape for tensor in parts.inputs}
            graph = _build_subgraph(
                flat, list(dict.fromkeys(map(get_node_name, parts.inputs + parts.arithmetic))), input_shapes
            )
            return _to_onnx(graph, parts.inputs, parts.outputs), create_nodes(parts.unsupported)
    return None, create_nodes(parts.arithmetic + parts.unsupported)


def _build_subgraph(flat: FlatGraph, names: list[str], input_shapes: dict[str, Any]) -> Any:
    """Build a float32 GraphDef of the nodes `names`, with placeholders for the tensors in `input_shapes`."""
    graph = tf.compat.v1.GraphDef()
    graph.versions.producer = tf.version.GRAPH_DEF_VERSION
    for name in names:
        node = graph.node.add(name=name)
        if f"{name}:0" in input_shapes:
            node.op = "Placeholder"
            node.attr["dtype"].type = tf.float32.as_datatype_enum
            node.attr["shape"].shape.CopyFrom(tf.TensorShape(input_shapes[f"{name}:0"]).as_proto())
        elif (value := flat.get_value(name)) is None:
            node.op = flat.nodes[name].op
            node.input.extend(flat.get_input_tensors(name))
            for key in {attr.name for attr in op_def_registry.get(node.op).attr} & set(flat.nodes[name].attr):
                node.attr[key].CopyFrom(flat.nodes[name].attr[key])
        else:
            node.op = "Const"
            node.attr["value"].tensor.CopyFrom(
                tf.make_tensor_proto(value.astype("f") if value.dtype == np.float16 else value)
            )
            node.attr["dtype"].type = node.attr["value"].tensor.dtype
        # The image is now float32, whatever it was; so is all that mixed precision made half.
        for key in {"T", "SrcT", "DstT"} & set(node.attr):
            from_image = key != "DstT" and node.input[0] in input_shapes
            if from_image or node.attr[key].type == tf.float16.as_datatype_enum:
                node.attr[key].type = tf.float32.as_datatype_enum
    return graph


def _import_graph(graph: Any) -> Any:
    with tf.Graph().as_default() as imported:
        tf.import_graph_def(graph, name="")
    return imported


def _to_onnx(graph: Any, inputs: list[str], outputs: list[str]) -> bytes:
    translated = tfonnx.process_tf_graph(
        _import_graph(graph), opset=13, input_names=inputs, output_names=outputs
    )
    return translated.make_model("cut").SerializeToString()


def _check_node(name: str, flat: FlatGraph) -> None:
    """Raise InputError unless the node is pure arithmetic: no Python call, file access or state."""
    op = flat.nodes[name].op
    if "Quant" in op or op == "Dequantize":
        raise create_quantized_model_error(f"{op} nodes")
    if op in _VARIABLES and name not in flat.variables:
        raise InputError(
            t"The graph is not frozen, or its variables are missing: {name!r} has no value.",
            "Give the whole SavedModel directory, or freeze the graph with convert_variables_to_constants.",
            ErrorCode.MODEL_FORMAT,
        )
    definition = op_def_registry.get(op)
    known = definition is not None and any(op in opset for opset in handler.tf_op.get_opsets()[""])
    pure = known and not definition.is_stateful and not any("func" in a.type for a in definition.attr)
    if op not in _VARIABLES and not pure:
        raise create_unsupported_operator_error(f"the operator {op} ({name!r})")
    if op.startswith("FusedBatchNorm") and flat.nodes[name].attr["is_training"].b:
        raise InputError(
            t"The batch norm {name!r} was saved in training mode.",
            "Export the model again with training=False.",
            ErrorCode.UNSUPPORTED_OPERATOR,
        )
