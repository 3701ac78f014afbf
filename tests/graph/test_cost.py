import numpy as np
import pytest

from benchmarks.frame_time import fit_chips
from benchmarks.zoo import CHIPS, ZOO, make_conv
from converter.graph.cost import compute_layer_workloads, estimate_layer_milliseconds, estimate_npu_time
from converter.graph.graph import Graph
from converter.graph.node import make_input
from converter.targets.latency import LATENCY_FITS, Workload


def build_three_layers(act):
    return Graph.from_outputs(
        [make_conv(make_conv(make_conv(make_input((8, 4)), 40, 3, act=act), 16, act=act), 2, act="linear")],
        ["head"],
    )


@pytest.mark.slow
def test_the_weights_are_the_fit_and_miss_no_left_out_model_by_a_quarter():
    for chip, (fit, errors) in fit_chips().items():
        assert LATENCY_FITS[chip].nanoseconds == pytest.approx(fit.nanoseconds, rel=1e-3)
        assert LATENCY_FITS[chip].max_error == pytest.approx(np.abs(errors).max(), abs=1e-3)
        assert fit.max_error <= 0.25


@pytest.mark.parametrize("name", ["yolov7-tiny", "yolov8n"])
def test_the_range_holds_the_published_time(name):
    graph = ZOO[name].build_graph()
    for chip, fps in zip(CHIPS, ZOO[name].fps, strict=True):
        time = estimate_npu_time(graph, chip)
        assert time.low <= 1000 / fps <= time.high
        assert sum(estimate_layer_milliseconds(graph, chip).values()) == pytest.approx(
            time.estimate, abs=0.01
        )


@pytest.mark.parametrize(("act", "values"), [("relu6", 0), ("leaky", 1280), ("swish", 1280), ("mish", 1280)])
def test_an_activation_counts_once_and_toward_its_convolution(act, values):
    work = compute_layer_workloads(build_three_layers(act))
    assert list(work) == ["conv0", "conv1", "head"]
    assert Workload(*work["conv0"]) == Workload(40 * 27 * 32, 2 * 9 * 32, 96 + 1280 + 1080, values)


def test_a_float16_layer_counts_twice_and_pays_for_both_borders():
    graph = build_three_layers("swish")
    plain, mixed = (
        compute_layer_workloads(graph),
        compute_layer_workloads(graph, ["conv1", "sigmoid1", "mul1"]),
    )
    assert list(mixed["conv1"] - 2 * plain["conv1"]) == list(Workload(bytes_moved=3 * (1280 + 512)))
    assert all(np.array_equal(mixed[name], plain[name]) for name in ("conv0", "head"))


def test_a_proxy_fit_is_flagged_and_an_unfitted_chip_has_no_estimate():
    graph = ZOO["yolov5n"].build_graph()
    fitted, borrowed = estimate_npu_time(graph, "rk3576"), estimate_npu_time(graph, "rv1126b")
    assert borrowed.estimate == fitted.estimate and borrowed.high > fitted.high
    assert "borrowed" in borrowed.basis and "RK3576" in borrowed.basis and "borrowed" not in fitted.basis
    assert estimate_npu_time(graph, "rv1106") is None and estimate_layer_milliseconds(graph, "rv1106") is None
