"""A graph to and from ONNX that both of Rockchip's toolkits accept."""

from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper

from converter.graph.graph import Graph
from converter.graph.node import OPSET, Node

IR_VERSION = 6


def to_onnx(graph: Graph) -> onnx.ModelProto:
    """Serialize `graph`. Convolution constants are named NAME_w and NAME_b, and others NAME_INDEX."""
    model = onnx.ModelProto(
        ir_version=IR_VERSION, producer_name="yolo2rknn", opset_import=[helper.make_opsetid("", OPSET)]
    )
    proto = model.graph
    proto.name = "detector"
    for node in graph.layers:
        inputs = []
        for position, value in enumerate(node.inputs):
            if isinstance(value, Node):
                inputs.append(value.name)
            else:
                inputs.append(f"{node.name}_{' wb'[position] if node.spec.has_weights else position}")
                proto.initializer.append(numpy_helper.from_array(value, inputs[-1]))
        proto.node.append(helper.make_node(node.op, inputs, [node.name], node.name, **node.attrs))

    def make_value_info(node: Node) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(node.name, onnx.TensorProto.FLOAT, node.shape)

    proto.input.append(make_value_info(graph.image))
    proto.output.extend(map(make_value_info, graph.outputs))
    proto.value_info.extend(make_value_info(node) for node in graph.layers if node not in graph.outputs)
    return model


def write_onnx(graph: Graph, destination: Path) -> None:
    destination.write_bytes(to_onnx(graph).SerializeToString())


def read_onnx(path: Path) -> Graph:
    """Read a file written by `write_onnx`. Other ONNX files must go through `converter.frontends`."""
    proto = onnx.load(path).graph
    shapes = {
        info.name: tuple(dim.dim_value for dim in info.type.tensor_type.shape.dim)
        for info in (*proto.input, *proto.value_info, *proto.output)
    }
    image = proto.input[0].name
    values: dict[str, Any] = {tensor.name: numpy_helper.to_array(tensor) for tensor in proto.initializer}
    values[image] = Node("Image", (), {}, shapes[image], image)
    for node in proto.node:
        attrs = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        attrs = {key: value.decode() if isinstance(value, bytes) else value for key, value in attrs.items()}
        name = node.output[0]
        values[name] = Node(node.op_type, tuple(values[key] for key in node.input), attrs, shapes[name], name)
    return Graph([values[output.name] for output in proto.output])
