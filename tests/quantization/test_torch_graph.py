import numpy as np
import pytest
import torch

from converter.graph import layers
from converter.graph.node import make_input, make_node
from converter.graph.operators import OPERATORS
from converter.quantization.tuner.torch_graph import _compile_onnx_operator, _compile_torch_operator

INPUT = make_input((4, 4), 2)
WEIGHT = np.random.default_rng(0).normal(size=(2, 2, 3, 3))
NODES = {
    node.op: node
    for node in (
        layers.make_conv(INPUT, WEIGHT, pads=[1, 1, 0, 0]),
        layers.make_conv_transpose(INPUT, WEIGHT, strides=(2, 2), pads="same"),
        layers.make_clip(INPUT, 0, 1),
        layers.make_leaky_relu(INPUT, 0.1),
        layers.make_hard_sigmoid(INPUT),
        layers.make_pool("MaxPool", INPUT, (3, 3), (1, 1), [1] * 4),
        layers.make_resize(INPUT, (2, 2)),
        make_node("Concat", INPUT, INPUT, axis=1),
        make_node("Slice", INPUT, *np.array([[0], [1], [1], [1]], np.int64)),
        make_node("Reshape", INPUT, np.array([1, 1, 2, -1], np.int64)),
        make_node("Transpose", INPUT, perm=[0, 1, 3, 2]),
        make_node("Softmax", INPUT, axis=3),
        *(make_node(op, INPUT, INPUT) for op in ("Add", "Mul", "MatMul")),
        *(make_node(op, INPUT) for op in ("Relu", "Sigmoid", "Tanh", "Softplus", "GlobalAveragePool")),
    )
}


@pytest.mark.parametrize("op", [op for op, spec in OPERATORS.items() if spec.has_gradient])
def test_each_operator_with_a_gradient_matches_onnx_runtime(op):
    node = NODES[op]
    inputs = torch.randn(len(node.producers), 3, *INPUT.shape[1:], generator=torch.Generator().manual_seed(0))
    np.testing.assert_allclose(
        _compile_torch_operator(node)(*inputs), _compile_onnx_operator(node)(*inputs), atol=1e-5
    )
