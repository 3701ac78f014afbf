"""Each rewrite for speed keeps the function and the names, and does less work."""

import numpy as np
import pytest

from converter.frontends.parity import create_unoptimized_session
from converter.graph import layers
from converter.graph.cost import compute_total_workload
from converter.graph.graph import Graph
from converter.graph.node import make_input, make_node
from converter.graph.onnx_io import read_onnx, to_onnx, write_onnx
from converter.graph.rewrites import apply_speed_rewrites

RANDOM = np.random.default_rng(0)


def make_conv(x, channels=8, size=1, **attrs):
    weights = RANDOM.normal(0, 1 / size / x.channels**0.5, (channels, x.channels, size, size))
    return layers.make_conv(x, weights, RANDOM.normal(size=channels), **attrs)


def make_relu(x):
    return make_node("Relu", x)


def make_pool(x, size):
    return layers.make_pool("MaxPool", x, [size] * 2, [1, 1], [size // 2] * 4)


def make_spp(x, sizes=(5, 9, 13)):
    x = make_relu(make_conv(x))
    return layers.make_concat([x, *(make_pool(x, size) for size in sizes)])


def make_neck(x):
    fine = make_relu(make_conv(x, 64))
    coarse = layers.make_resize(make_relu(make_conv(fine, 64, 2, strides=(2, 2))), (2, 2), "nearest")
    return layers.make_concat([coarse, fine])


def read_twice(x):
    return make_node("Add", make_relu(make_conv(x)), make_relu(make_conv(x)))


def rewrite_block(block, channels=3):
    graph = Graph.from_outputs([make_conv(make_relu(block(make_input((24, 16), channels))), 6)], ["head_0"])
    faster = apply_speed_rewrites(graph)
    pixels = {"images": RANDOM.normal(size=graph.image.shape).astype("f")}
    before, after = (
        create_unoptimized_session(to_onnx(g).SerializeToString()).run(None, pixels)[0]
        for g in (graph, faster)
    )
    np.testing.assert_allclose(after, before, atol=1e-4)
    return graph, faster


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("size", "pads"), [(6, (2, 2, 2, 2)), (7, (3, 3, 2, 2)), (5, (1, 2, 2, 1)), (6, (0, 0, 0, 0))]
)
def test_a_wide_stem_takes_fewer_cycles(size, pads, channels):
    graph, faster = rewrite_block(lambda x: make_conv(x, 16, size, strides=(2, 2), pads=pads), channels)
    assert compute_total_workload(faster).cycles < 0.6 * compute_total_workload(graph).cycles
    assert faster["conv0"].shape == graph["conv0"].shape


def test_two_linear_pointwise_convolutions_become_one():
    graph, faster = rewrite_block(lambda x: make_conv(make_conv(make_relu(make_conv(x)), 16), 12))
    assert len(faster.convs) == len(graph.convs) - 1 and faster["conv2"].channels == 12


def test_large_pools_are_chained():
    _, faster = rewrite_block(make_spp)
    assert [node.attrs["kernel_shape"] for node in faster.layers if node.op == "MaxPool"] == [[5, 5]] * 3


@pytest.mark.parametrize(
    "block",
    [
        pytest.param(lambda x: make_conv(x, 16, 3, strides=(2, 2), pads=(1, 1, 0, 0)), id="a 3x3 stem"),
        pytest.param(
            lambda x: make_conv(make_conv(make_relu(make_conv(x, 128)), 8), 128), id="a narrow middle"
        ),
        pytest.param(lambda x: read_twice(make_conv(x)), id="a middle that two layers read"),
        pytest.param(lambda x: make_conv(make_neck(x), 32), id="a neck, whose partial sums would clip"),
        pytest.param(lambda x: make_spp(x, [9]), id="one pool"),
    ],
)
def test_a_block_with_no_gain_is_unchanged(block):
    graph, faster = rewrite_block(block)
    assert to_onnx(faster) == to_onnx(graph)


def test_attention_multiplies_by_its_softmax_from_the_left():
    def make_attention(x):
        query, key, value = (make_node("Reshape", make_conv(x), np.array([1, 2, 4, -1])) for _ in range(3))
        swap = {"perm": [0, 1, 3, 2]}
        weights = make_node(
            "Softmax", make_node("MatMul", make_node("Transpose", query, **swap), key), axis=3
        )
        return make_node(
            "Reshape",
            make_node("MatMul", value, make_node("Transpose", weights, **swap)),
            np.array([1, 8, 16, 24]),
        )

    _, faster = rewrite_block(make_attention)
    assert faster["matmul1"].inputs[0].op == "Softmax"


def test_names_survive_an_onnx_round_trip(tmp_path):
    _, faster = rewrite_block(
        lambda x: make_spp(make_relu(make_conv(x, 16, 6, strides=(2, 2), pads=(2, 2, 2, 2))))
    )
    write_onnx(faster, tmp_path / "model.onnx")
    assert to_onnx(read_onnx(tmp_path / "model.onnx")) == to_onnx(faster)
    assert [conv.name for conv in faster.convs] == ["conv2", "conv0", "conv1", "head_0"]
