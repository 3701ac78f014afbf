import pytest

from benchmarks.zoo import make_conv
from converter.backends.layer_table import LayerTableError, read_layer_table
from converter.backends.npu import summarize_layer_table
from converter.graph.graph import Graph
from converter.graph.node import make_input
from converter.schemas.recipe import Recipe
from converter.targets import TARGETS

ONE_COLUMN = ("Cycles(DDR/NPU/Total)    SparseRatio", "10/{0}/{0}                 0%         ")
THREE_COLUMNS = ("DDR Cycles  NPU Cycles  Total Cycles", "10          20          {0}          ")


def format_log(headings, cycles, moved="12"):
    lines = [
        "Network Layer Information Table",
        "-----",
        f"ID OpType         DataType Target InputShape {headings} RW(KB) FullName",
        "-----",
        f"0  InputOperator  INT8     CPU    \\          {cycles.format(11)} 0      InputOperator:images",
        f"1  ConvRelu       INT8     NPU    (1,3,8,8)  {cycles.format(30)} {moved:6} Conv:conv0",
        f"2  ConvAdd        INT16    NPU    (1,3,8,8)  {cycles.format(40)} 12     Conv:conv1_ConvAdd",
        f"3  Erf            FLOAT16  CPU    (1,3,8,8)  {cycles.format(20)} 12     Erf:conv10",
        "-----",
    ]
    return "".join(f"D RKNN: [10:00:00.000] {line}\n" for line in lines)


@pytest.mark.parametrize("columns", [ONE_COLUMN, THREE_COLUMNS])
def test_the_table_is_read_by_its_headings_and_joined_with_the_estimate(columns):
    graph = Graph.from_outputs(
        [make_conv(make_conv(make_input((640, 640)), 8, act="relu"), 8, act="linear")], ["conv1"]
    )
    npu = summarize_layer_table(
        read_layer_table(format_log(*columns)), graph, TARGETS["rk3588"], Recipe(precision="int8")
    )
    assert (npu.cycles, npu.float_layers, npu.cpu_layers) == (90, 2, 1)
    assert [layer.bytes_moved for layer in npu.layers] == [12 * 1024] * 3
    assert [layer.name for layer in npu.list_slowest_layers(3)] == ["conv1_ConvAdd", "conv0", "conv10"]
    assert sum(layer.milliseconds for layer in npu.layers) == pytest.approx(
        npu.milliseconds.estimate, abs=0.01
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("no table", "no layer table"),
        (format_log(ONE_COLUMN[0], ONE_COLUMN[1].replace("10/", "-1/")), "-1/30/30 as the Cycles"),
        (format_log(ONE_COLUMN[0], " " * 36), "nothing as the Cycles"),
        (format_log(*ONE_COLUMN, moved=""), r"nothing as the RW\(KB\) of Conv:conv0"),
        (format_log(*ONE_COLUMN, moved="-4"), "-4 as the RW"),
    ],
)
def test_a_negative_or_missing_figure_is_an_error(text, words):
    with pytest.raises(LayerTableError, match=words):
        read_layer_table(text)
