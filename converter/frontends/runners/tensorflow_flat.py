"""A SavedModel or frozen graph as one flat set of nodes, without running any of it.

TensorFlow's own loader would run the file's restore and start-up operators.
"""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf  # noqa: TID251
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2  # noqa: TID251
from tensorflow.python.framework import op_def_registry  # noqa: TID251

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.frontends.errors import create_corrupt_model_error, translate_parse_errors
from converter.graph.topology import sort_topologically

_IDENTITY_OPERATORS = {"Identity", "IdentityN", "ReadVariableOp", "StopGradient", "Snapshot", "EnsureShape"}
_MAX_NODES = 1_000_000
DEAD_TENSOR = "<the branch not taken>:0"


def get_node_name(tensor: str) -> str:
    return tensor.rpartition(":")[0]


class FlatGraph:
    """A graph with functions inlined, identities skipped, and constant or training branches resolved."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.nodes: dict[str, Any] = {}
        self._inputs: dict[str, list[str]] = {}
        self._aliases: dict[str, str] = {}
        self._checkpoint: Any = None
        self.variables: dict[str, str] = {}
        try:
            graph, outputs = self._load_graph(path)
        except (DecodeError, IndexError, RuntimeError, tf.errors.OpError) as error:
            raise create_corrupt_model_error(path, "TensorFlow model", error) from error
        if not graph.node:
            raise create_corrupt_model_error(path, "TensorFlow model", "it has no nodes")
        self._inline_functions(graph)
        self._resolve_branches()
        resolved = map(self._resolve_alias, outputs or self._list_unconsumed_tensors())
        self.outputs = [tensor for tensor in resolved if get_node_name(tensor) in self.nodes]
        self.variables = self._map_checkpoint_keys()

    def get_input_tensors(self, name: str) -> list[str]:
        return [self._resolve_alias(tensor) for tensor in self._inputs.get(name, [])]

    def get_input_nodes(self, name: str) -> list[str]:
        return [get_node_name(tensor) for tensor in self.get_input_tensors(name)]

    def get_value(self, name: str) -> np.ndarray | None:
        """Return the value of a constant or a saved variable, or None for any other node."""
        if name in self.variables:
            with translate_parse_errors(
                self._path, "TensorFlow model", IndexError, RuntimeError, tf.errors.OpError
            ):
                return np.asarray(self._checkpoint.get_tensor(self.variables[name]))
        node = self.nodes[name]
        with translate_parse_errors(self._path, "TensorFlow model", TypeError, ValueError):
            return tf.make_ndarray(node.attr["value"].tensor) if node.op == "Const" else None

    def _list_unconsumed_tensors(self) -> list[str]:
        """Return the tensors without a consumer, since a frozen graph does not name its outputs."""
        read = {*self._aliases.values(), *(tensor for inputs in self._inputs.values() for tensor in inputs)}
        read_nodes = set(map(get_node_name, read))
        last = [f"{name}:0" for name in self.nodes if name not in read_nodes]
        return last + [tensor for tensor in self._aliases if tensor not in read]

    def _load_graph(self, path: Path) -> tuple[Any, list[str]]:
        if not path.is_dir():
            return tf.compat.v1.GraphDef.FromString(path.read_bytes()), []
        saved = saved_model_pb2.SavedModel.FromString((path / "saved_model.pb").read_bytes())
        meta = sorted(saved.meta_graphs, key=lambda graph: "serve" not in graph.meta_info_def.tags)[0]
        if (path / "variables" / "variables.index").exists():
            self._checkpoint = tf.train.load_checkpoint(str(path / "variables" / "variables"))
        keys = sorted(key for key in meta.signature_def if not key.startswith("__"))
        if not keys and meta.HasField("object_graph_def"):
            raise InputError(
                t"The SavedModel {path} has no signature, so nothing says which function is the model.",
                "Save it again with model.export(DIRECTORY), or give tf.saved_model.save its signatures.",
                ErrorCode.MODEL_FORMAT,
            )
        chosen = ["serving_default"] if "serving_default" in keys else keys[:1]
        return meta.graph_def, [
            tensor.name for key in chosen for tensor in meta.signature_def[key].outputs.values()
        ]

    def _inline_functions(self, graph: Any) -> None:
        functions = {function.signature.name: function for function in graph.library.function}
        pending = [
            (node.name, node, [name if ":" in name else f"{name}:0" for name in node.input if name[0] != "^"])
            for node in graph.node
        ]
        for name, node, inputs in pending:
            function = functions.get(
                node.attr["f"].func.name if node.op.endswith("PartitionedCall") else node.op
            )
            if len(pending) > _MAX_NODES:
                raise InputError(
                    t"The graph has over {_MAX_NODES:,} nodes.",
                    "Check that this is the model.",
                    ErrorCode.LIMIT_EXCEEDED,
                )
            if function is not None:
                arguments = {arg.name: inputs[i] for i, arg in enumerate(function.signature.input_arg)}
                body = {inner.name: inner for inner in function.node_def}
                for inner in body.values():
                    read = [
                        _resolve_body_tensor(name, i, arguments, body) for i in inner.input if i[0] != "^"
                    ]
                    pending.append((f"{name}/body/{inner.name}", inner, read))
                inputs = [
                    _resolve_body_tensor(name, function.ret[a.name], arguments, body)
                    for a in function.signature.output_arg
                ]
            flag = node.op.startswith("Placeholder") and node.attr["dtype"].type == tf.bool.as_datatype_enum
            if flag:
                node.op, inputs = "Const", []
                node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(False))
            if function is not None or node.op in _IDENTITY_OPERATORS:
                self._aliases.update({f"{name}:{index}": tensor for index, tensor in enumerate(inputs)})
            else:
                self.nodes[name], self._inputs[name] = node, inputs

    def _resolve_branches(self) -> None:
        dead = {get_node_name(DEAD_TENSOR)}
        for name in sort_topologically(list(self.nodes), self.get_input_nodes):
            op, inputs = self.nodes[name].op if name in self.nodes else "", self.get_input_tensors(name)
            live = [tensor for tensor in inputs if get_node_name(tensor) not in dead]
            if op == "Merge" and len(live) == 1:
                self._aliases[f"{name}:0"] = live[0]
            elif len(live) < len(inputs):
                dead.add(name)
            elif (
                op in ("Switch", "RefSwitch")
                and (taken := self.get_value(get_node_name(inputs[1]))) is not None
            ):
                self._aliases.update(
                    {f"{name}:{int(taken)}": inputs[0], f"{name}:{int(not taken)}": DEAD_TENSOR}
                )
            else:
                continue
            del self.nodes[name]

    def _map_checkpoint_keys(self) -> dict[str, str]:
        """Return the checkpoint key of each variable, from the nodes that would restore it."""
        keys = {}
        for name, node in self.nodes.items():
            if node.op in ("Assign", "AssignVariableOp") and self._checkpoint is not None:
                variable, value = self.get_input_tensors(name)
                restore, _, index = value.rpartition(":")
                if restore in self.nodes and self.nodes[restore].op == "RestoreV2":
                    listed = self.nodes[self.get_input_nodes(restore)[1]].attr["value"].tensor.string_val
                    keys[get_node_name(variable)] = listed[int(index)].decode()
        return keys

    def _resolve_alias(self, tensor: str) -> str:
        return sort_topologically(
            [tensor], lambda name: [self._aliases[name]] if name in self._aliases else []
        )[0]


def _resolve_body_tensor(call: str, tensor: str, arguments: dict[str, str], body: dict[str, Any]) -> str:
    """Convert a function body's tensor name (node:output:index) to a graph's (node:index)."""
    if ":" not in tensor:
        return arguments[tensor]
    name, output, index = tensor.split(":")
    node, offset = body[name], 0
    for arg in getattr(op_def_registry.get(node.op), "output_arg", []):
        if arg.name == output:
            break
        offset += node.attr[arg.number_attr].i if arg.number_attr else 1
    return f"{call}/body/{name}:{offset + int(index)}"
