"""Each rewrite against the same graph with none applied."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from converter.frontends.parity import create_unoptimized_session
from converter.graph import layers
from converter.graph.canonical import canonicalize_graph
from converter.graph.graph import Graph
from converter.graph.node import list_nodes, make_input, make_node, rewrite_nodes
from converter.graph.onnx_io import write_onnx
from converter.graph.passes.lower import lower_node


def make_conv(x, size=1, pad=0, group=1, filters=6):
    random = np.random.default_rng([size, x.channels])
    weights = random.normal(0, 0.4, (filters, x.channels // group, size, size))
    return layers.make_conv(x, weights, random.normal(0, 1, filters), pads=[pad] * 4, group=group)


def make_norm(x):
    return layers.make_affine(x, np.linspace(-1, 2, x.channels), np.linspace(1, -2, x.channels))


def make_gate(x):
    return layers.make_clip(layers.make_affine(x, shift=3), 0, 6)


def make_padded(x):
    return make_node("ZeroPad", x, pads=[1, 0, 0, 1])


def make_pooled(x):
    return layers.make_pool("MaxPool", x, [2, 2], [1, 1], [0] * 4)


relu = layers.ACTIVATIONS["relu"]
BLOCKS = {
    "norm after a convolution": (make_norm, []),
    "norm before a plain convolution": (lambda x: make_norm(relu(x)), ["Relu"]),
    "shift before padding": (lambda x: make_conv(make_norm(relu(x)), 3, 1), ["Relu", "Conv", "Conv"]),
    "scale before groups": (
        lambda x: make_conv(layers.make_affine(relu(x), range(6)), 3, 1, 2),
        ["Relu", "Conv"],
    ),
    "norm beside another reader": (lambda x: make_node("Add", make_norm(x), x), ["Conv", "Add"]),
    "reader behind a scale of one": (
        lambda x: (lambda y: make_node("Add", make_norm(y), y))(layers.make_affine(x)),
        ["Conv", "Add"],
    ),
    "padding before a convolution": (lambda x: make_conv(make_padded(x), 2), ["Conv"]),
    "padding before a pool": (lambda x: make_pooled(make_padded(x)), ["Pad", "MaxPool"]),
    "padding of rectified values": (lambda x: make_pooled(make_padded(relu(x))), ["Relu", "MaxPool"]),
    "leaky as a maximum": (lambda x: make_node("Max", layers.make_affine(x, 0.1), x), ["LeakyRelu"]),
    "hard swish, divided last": (
        lambda x: layers.make_affine(make_node("Mul", x, make_gate(x)), 1 / 6),
        ["HardSigmoid", "Mul"],
    ),
    "hard swish, divided first": (
        lambda x: make_node("Mul", layers.make_affine(make_gate(x), 1 / 6), x),
        ["HardSigmoid", "Mul"],
    ),
    "hard swish after norm": (
        lambda x: (lambda y: make_node("Mul", y, layers.make_affine(make_gate(y), 1 / 6)))(
            layers.make_affine(x, 0.5, 0.25)
        ),
        ["HardSigmoid", "Mul"],
    ),
    "reversed channels": (lambda x: make_norm(layers.select_channels(relu(x), [5, 4, 3, 2, 0, 1])), ["Relu"]),
    "some channels": (lambda x: make_conv(layers.select_channel_group(x, 2, 1)), ["Slice", "Conv"]),
}


def run_graph(heads, directory):
    write_onnx(Graph.from_outputs(heads, ["head_0"]), directory / "model.onnx")
    pixels = np.random.default_rng(0).normal(0, 2, (1, 3, 4, 6)).astype("f")
    return create_unoptimized_session(directory / "model.onnx").run(None, {"images": pixels})[0]


def fold_blocks(blocks, directory):
    x = make_conv(make_input((6, 4)))
    for name in blocks:
        x = BLOCKS[name][0](x)
    heads = [make_conv(x)]
    result = canonicalize_graph(heads, [range(6)])
    expected = run_graph(rewrite_nodes(heads, lower_node), directory)
    np.testing.assert_allclose(run_graph(result, directory), expected, atol=1e-5 * np.abs(expected).max())
    return [node.op for node in list_nodes(result)]


@pytest.mark.parametrize("name", BLOCKS)
def test_each_block_folds_to_the_expected_operators(name, tmp_path):
    assert fold_blocks([name], tmp_path) == ["Image", "Conv", *BLOCKS[name][1], "Conv"]


@given(st.lists(st.sampled_from(list(BLOCKS)), max_size=5))
def test_any_chain_of_blocks_keeps_its_values(tmp_path_factory, blocks):
    assert "Affine" not in fold_blocks(blocks, tmp_path_factory.getbasetemp())


@pytest.mark.parametrize("group", [1, 3])
def test_only_weights_that_read_a_dead_channel_become_zero(group):
    weights = np.array([1e-6, 1e-6, 0.01])[:, None, None, None] * np.ones((3, 3, 1, 1))
    x = layers.make_clip(
        layers.make_conv(make_input((8, 8)), weights, np.array([-1, 1, -1]), pads=[0] * 4), 0, 6
    )
    (head,) = canonicalize_graph([make_conv(relu(make_conv(x, 3, 1, group, 3)))], [range(6)])
    reading = head.inputs[0].inputs[0].inputs[1]
    assert reading.any(axis=(1, 2, 3) if group == 3 else (0, 2, 3)).tolist() == [False, True, True]
