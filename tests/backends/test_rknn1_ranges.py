import pytest

from benchmarks.zoo import make_conv, split_channels
from converter.backends.rknn1_ranges import HybridConfig, UnknownLayerError
from converter.graph.graph import Graph
from converter.graph.node import make_input

GRAPH = Graph.from_outputs(
    [
        make_conv(
            split_channels(make_conv(make_conv(make_input((8, 8)), 4, act="mish"), 4))[0], 4, act="linear"
        )
    ],
    ["head_0_box"],
)


def make_output_entry(scale):
    return {"min_value": 0, "max_value": 255 * scale, "zero_point": 0, "scale": scale}


@pytest.mark.parametrize(
    ("key", "tensor"),
    [
        ("@images_97:out0", "images"),
        ("@images_97_acuity_mark_perm_114:out0", "images"),
        ("@Conv_conv1_41:out0", "conv1"),
        ("@conv1_41:out0", "conv1"),
        ("@attach_Conv_head_0_box/out0_0:out0", "head_0_box"),
        ("@Sigmoid_sigmoid0_17_Mul_mul1_11:out0", "mul1"),
        ("@Mul_mul0_3_Softplus_softplus0_5_Tanh_tanh0_4:out0", "mul0"),
        ("@Softplus_softplus0_5:out0", "mul0"),
        ("@sigmoid0_73_mul1_46:out0", "mul1"),
        ("@head_0_box_16_conv_118:out0", "head_0_box"),
        ("@head_0_box_16_concat_117:out0", None),
        ("@Conv_conv10_41:out0", None),
        ("@Conv_conv1_41:weight", None),
    ],
)
def test_an_entry_maps_to_the_tensor_that_its_layer_writes(key, tensor):
    assert HybridConfig(GRAPH, {key: make_output_entry(1)}).tensors.get(key) == tensor


def test_a_change_of_layout_in_front_of_a_layer_holds_that_layers_input():
    permuted = "@conv0_1_acuity_mark_perm_4:out0"
    listed = {
        "@images_2:out0": make_output_entry(0.003),
        "@conv0_1:out0": make_output_entry(0.3),
        permuted: make_output_entry(0.003),
    }
    edits = HybridConfig(GRAPH, listed).compute_edits({"images": (0, 1), "conv0": (0, 6)})
    assert edits[permuted] == edits["@images_2:out0"] != edits["@conv0_1:out0"]


def make_entries(bias_scale):
    """The toolkit has done away with the Slice between the SiLU and the head."""
    return {
        "@Mul_mul1_2:out0": make_output_entry(0.5),
        "@Conv_head_0_box_1:weight": make_output_entry(0.01),
        "@Conv_head_0_box_1:bias": {"zero_point": 0, "scale": bias_scale},
    }


def test_a_bias_follows_the_new_scale_of_what_its_layer_really_reads():
    edits = HybridConfig(GRAPH, make_entries(0.005)).compute_edits({"mul1": (-1, 24.5)})
    assert edits == {
        "@Mul_mul1_2:out0": {
            "min_value": -1,
            "max_value": 24.5,
            "scale": pytest.approx(0.1),
            "zero_point": 10,
        },
        "@Conv_head_0_box_1:bias": {"scale": pytest.approx(0.001, rel=1e-6)},
    }


def test_a_bias_whose_scale_fits_no_input_stops_the_build():
    with pytest.raises(UnknownLayerError, match="input of @Conv_head_0_box_1:bias"):
        HybridConfig(GRAPH, make_entries(0.007)).compute_edits({"mul1": (-1, 24.5)})
