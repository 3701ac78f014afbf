import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import converter
from converter.backends.emulator import open_emulator
from converter.graph.graph import Graph
from converter.graph.onnx_io import to_onnx
from converter.graph.runtime import OnnxRunner
from converter.quantization.fake_quant import QuantizedModel
from converter.quantization.holdout import Holdout
from converter.quantization.minmax import (
    compute_minmax_ranges,
    compute_normal_ranges,
    observe_images,
    stack_peaks,
)
from converter.quantization.mixed_precision import estimate_slowdown, iter_float_layer_sets
from converter.quantization.scheme import QuantizationScheme
from converter.quantization.tuner.augmentation import count_scenes
from converter.quantization.tuner.budget import select_observed_images
from converter.quantization.tuner.gptq import fit_weights
from converter.quantization.tuner.reparameterize import reparameterize_graph
from converter.quantization.tuner.tune import Techniques, Tuner
from converter.schemas.recipe import Recipe
from converter.targets.profiles import TOOLKIT1_NPU, TOOLKIT2_NPU
from tests.projects import ROOT
from tests.quantization.networks import (
    build_model,
    make_all_blocks,
    make_conv_transpose,
    make_dead_channels,
    make_fallback_operators,
    make_gates,
    make_inverted_residual,
    make_leaky,
    make_outlier_channel,
    make_routes,
    make_small_branch,
    make_uneven_conv,
)

INT8, UINT8 = QuantizationScheme(TOOLKIT2_NPU, True), QuantizationScheme(TOOLKIT1_NPU, False)


def compute_logits(model, detector, images):
    """The logits of a graph, a quantized model or an engine, over the range that decoding looks at."""
    if isinstance(model, Graph):
        model = OnnxRunner(to_onnx(model).SerializeToString(), detector.input)
    elif isinstance(model, QuantizedModel):
        model = model.create_runner(detector.input)
    return np.concatenate([head.ravel() for pixels in images for head in model(pixels)]).clip(-4, 4)


def create_tuner(graph, detector, images, scheme=INT8, **techniques):
    observations = observe_images(graph, images, detector, 0.005)
    return Tuner(graph, observations, detector, 0.005, scheme, Techniques(**techniques))


def compute_error(model, graph, detector, images):
    return np.abs(compute_logits(model, detector, images) - compute_logits(graph, detector, images)).mean()


def compute_inner_error(tuned, graph, detector, images):
    """With the outputs not rounded, since that would hide the rest in so small a network."""
    ranges = {name: limits for name, limits in tuned.model.ranges.items() if name not in graph.output_names}
    return compute_error(replace(tuned.model, ranges=ranges), graph, detector, images)


@pytest.mark.slow
@pytest.mark.parametrize("scheme", [INT8, UINT8], ids=lambda a: a.npu.number_format)
@pytest.mark.parametrize(
    "middle",
    [
        make_inverted_residual,
        make_routes,
        make_gates,
        make_fallback_operators,
        make_conv_transpose,
        make_dead_channels,
    ],
)
def test_tuning_keeps_the_float_function_and_beats_normal(middle, scheme, tmp_path, monkeypatch):
    monkeypatch.setattr("converter.quantization.tuner.reparameterize._MIN_MIRROR_VALUES", 0)
    _, graph, detector, images = build_model(middle, tmp_path)
    calibration_images, test_images = images[:48], images[48:]
    tuned = create_tuner(graph, detector, calibration_images, scheme).tune_model()
    np.testing.assert_allclose(
        *(compute_logits(g, detector, calibration_images) for g in (tuned.float_equivalent, graph)), atol=0.02
    )
    ranges = compute_normal_ranges(
        graph, stack_peaks(observe_images(graph, calibration_images, detector, 0.005)), scheme
    )
    normal = QuantizedModel(graph, ranges, scheme)
    assert compute_error(tuned.model, graph, detector, test_images) < compute_error(
        normal, graph, detector, test_images
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("middle", "technique", "gain"),
    [(make_outlier_channel, "rescale_gates", 0.5), (make_small_branch, "branch_ranges", 0.7)],
)
def test_a_technique_reduces_the_error_on_its_target_network(middle, technique, gain, tmp_path):
    _, graph, detector, images = build_model(middle, tmp_path)
    on, off = (
        compute_inner_error(
            create_tuner(graph, detector, images[:48], **{technique: use}).tune_model(),
            graph,
            detector,
            images[48:],
        )
        for use in (True, False)
    )
    assert on < gain * off


def test_centering_narrows_a_residual_stream_and_preserves_the_outputs(tmp_path):
    def make_offset_block(b, x):
        x = make_uneven_conv(b, b.op("Tanh", x), shift=5)
        x = b.op("Add", x, make_uneven_conv(b, b.op("Tanh", make_uneven_conv(b, x)), shift=5))
        return make_uneven_conv(b, make_uneven_conv(b, x, shift=5), size=3)

    _, graph, detector, images = build_model(make_offset_block, tmp_path)
    before = stack_peaks(observe_images(graph, images, detector, 0.005))
    moved, predicted = reparameterize_graph(graph, before, 100, center=True, mirror=False)
    np.testing.assert_allclose(*(compute_logits(g, detector, images[:4]) for g in (moved, graph)), atol=0.01)
    after = stack_peaks(observe_images(moved, images, detector, 0.005))
    for name, peaks in after.items():
        np.testing.assert_allclose(predicted[name], peaks, rtol=1e-3, atol=0.01)
    assert np.ptp(compute_minmax_ranges(after)["add0"]) < 0.6 * np.ptp(compute_minmax_ranges(before)["add0"])


@pytest.mark.slow
def test_the_recipe_is_the_same_on_any_number_of_threads(project, monkeypatch):
    recipes = []
    for threads in (1, 3):
        monkeypatch.setattr(
            "converter.quantization.tuner.threads.compute_pool_size", lambda _, count=threads: count
        )
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            out = project.directory / str(threads)
            converter.verify(
                project.update_config(quantize={"method": "tuned"}).config, out, engine="emulator"
            )
        finally:
            torch.set_num_threads(before)
        (recipe,) = out.rglob("recipe.json")
        recipes.append((recipe.read_bytes(), recipe.with_name("model.onnx").read_bytes()))
    assert recipes[0] == recipes[1]


def test_blank_images_give_finite_parameters(tmp_path):
    _, graph, detector, images = build_model(lambda b, x: make_gates(b, make_dead_channels(b, x)), tmp_path)
    model = create_tuner(graph, detector, [np.zeros_like(images[0])]).tune_model().model
    assert np.isfinite(list(model.ranges.values())).all()
    assert all(np.isfinite(values).all() for conv in model.graph.convs for values in conv.inputs[1:])


def test_a_channel_with_no_weights_keeps_its_bias_within_int32(tmp_path):
    def make_constant_channel(b, x):
        weights = b.random.normal(0, 0.3, (8, 8, 1, 1)) * (np.arange(8) > 0)[:, None, None, None]
        return b.op("Tanh", b.op("Conv", b.op("Tanh", x), weights, np.full(8, 0.4)))

    _, graph, detector, images = build_model(make_constant_channel, tmp_path)
    model = create_tuner(graph, detector, images[:8]).tune_model().model
    source, weight, bias = model.graph["conv1"].inputs
    scale = INT8.compute_weight_params(weight).scale.ravel() * model.params[source.name].scale
    assert bias[0] == pytest.approx(0.4, abs=1e-3) and 1000 < abs(bias[0] / scale[0]) < 2**31


def test_a_large_model_sees_fewer_images_from_the_whole_recording(tmp_path):
    graph, frames = build_model(make_routes, tmp_path)[1], list(range(100))
    assert select_observed_images(graph, frames) == frames
    large = replace(graph.convs[0], shape=(1, 8, 8192, 8192))
    chosen = select_observed_images(Graph([large]), frames)
    assert (len(chosen), chosen[0], chosen[-1], max(np.diff(chosen))) == (48, 0, 99, 3)


@pytest.mark.slow
def test_float_layers_go_first_where_the_loss_is_and_keep_to_the_budget(tmp_path):
    _, graph, detector, images = build_model(make_outlier_channel, tmp_path)
    tuner = create_tuner(graph, detector, images[:48], rescale_gates=False)
    plain = tuner.tune_model()
    choices = list(iter_float_layer_sets(graph, plain.equalized, 80))
    layers, share = choices[0]
    assert layers == {f"{kind}{number}" for kind in ("conv", "sigmoid", "mul") for number in (1, 2)}
    assert share < 0.1 and all(0 < estimate_slowdown(graph, layers) <= 80 for layers, _ in choices)
    assert not any(layers & {*graph.output_names} for layers, _ in choices)
    assert not list(iter_float_layer_sets(graph, plain.equalized, 0))
    mixed, all_8_bit = (
        compute_inner_error(t, graph, detector, images[48:]) for t in (tuner.tune_model(layers), plain)
    )
    assert mixed < 0.3 * all_8_bit


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["per_channel", "per_tensor"])
def test_the_toolkit_builds_what_the_emulator_models(weights, tmp_path):
    config, graph, detector, images = build_model(
        make_all_blocks, tmp_path, quantize={"weights": weights, "max_slowdown": 0}
    )
    converter.quantize(config, tmp_path / "out")
    with converter.open_simulator(config, tmp_path / "out", "rv1126b") as simulator:
        simulated = compute_logits(simulator, detector, images[:8])
    emulated = compute_logits(
        open_emulator(tmp_path / "out/rv1126b/recipe", detector.input), detector, images[:8]
    )
    exact = compute_logits(graph, detector, images[:8])
    assert np.abs(simulated - exact).mean() == pytest.approx(np.abs(emulated - exact).mean(), rel=0.25)
    # Errors of that size which had nothing in common would differ by 1.4 times as much.
    assert np.abs(simulated - emulated).mean() < 0.7 * np.abs(simulated - exact).mean()


@pytest.mark.slow
@given(
    seed=st.integers(0, 999),
    per_channel=st.booleans(),
    taps=st.sampled_from([1, 9, 200]),
    sign=st.sampled_from([-1, 0, 1]),
)
def test_the_toolkit_would_derive_the_same_scale(seed, per_channel, taps, sign):
    random, scheme = torch.Generator().manual_seed(seed), QuantizationScheme(TOOLKIT2_NPU, per_channel)
    weight, patches = torch.randn(2, 3, taps, generator=random), torch.randn(2, 300, taps, generator=random)
    weight = sign * weight.abs() if sign else weight
    weight[0, 0] = 0
    rounded, _ = fit_weights(weight, patches.clone(), patches @ weight.mT, torch.ones(300), scheme)
    rows = rounded.reshape(6, taps).numpy()
    params = scheme.compute_weight_params(rows)
    assert (np.abs(params.fake_quantize(rows) - rows) <= 1e-3 * params.scale).all()


def test_error_feedback_beats_plain_rounding():
    random = torch.Generator().manual_seed(0)
    weight = torch.randn(1, 16, 300, generator=random)
    patches = torch.randn(1, 4000, 40, generator=random) @ torch.randn(40, 300, generator=random)
    targets = patches @ weight.mT + 3
    rounded, bias = fit_weights(weight, patches[:, :3000].clone(), targets[:, :3000], torch.ones(3000), INT8)
    plain = torch.from_numpy(INT8.compute_weight_params(weight[0].numpy()).fake_quantize(weight[0].numpy()))
    fitted_error = (patches @ rounded.mT + bias - targets)[:, 3000:].std()
    assert fitted_error < 0.4 * (patches @ plain.T + 3 - targets).std()


def test_images_of_one_scene_count_as_one(tmp_path):
    _, _, detector, images = build_model(make_leaky, tmp_path)
    frames = [np.roll(images[0], shift % 2, 1) for shift in range(20)]
    assert count_scenes(frames, detector.input) == pytest.approx(1)


@pytest.mark.slow
def test_normal_is_used_where_it_drifts_less(project, monkeypatch):
    def tune_with_wide_ranges(*arguments, tune=Tuner.tune_model):
        tuned = tune(*arguments)
        ranges = {name: (low * 20, high * 20) for name, (low, high) in tuned.model.ranges.items()}
        return replace(tuned, model=replace(tuned.model, ranges=ranges))

    monkeypatch.setattr(Tuner, "tune_model", tune_with_wide_ranges)
    project.update_config(
        quantize={"method": "tuned"}, calibration={"images": str(ROOT / "calibration/synthetic")}
    )
    report = converter.verify(project.config, project.out, engine="emulator")["rv1126b"]
    assert report.passed and report.method == "normal"
    assert any("So normal is used" in note for note in report.notes)


@pytest.mark.slow
def test_few_images_and_one_class_keep_tuned(project):
    project.update_config(quantize={"method": "tuned"}, keep_classes=["vehicle"])
    report = converter.verify(project.config, project.out, engine="emulator")["rv1126b"]
    assert report.method == "tuned" and report.drift < 3
    assert any("too few objects to set some aside" in note for note in report.notes)


@pytest.mark.parametrize(
    ("method", "expected"), [("float16", ("float16", None, None)), ("mmse", ("int8", "mmse", "per_channel"))]
)
def test_a_recipe_of_format_1_opens(method, expected, tmp_path):
    stored = {"format": 1, "method": method, "number_format": "int8", "weights": "per_channel"}
    (tmp_path / "recipe.json").write_text(json.dumps(stored | {"ranges": {"conv0": [-1, 2]}}))
    recipe = Recipe.load(tmp_path)
    assert (recipe.precision, recipe.calibration, recipe.weights) == expected
    assert recipe.method == method and recipe.ranges == {"conv0": (-1, 2)}


@pytest.mark.slow
def test_layers_go_to_float16_only_where_8_bits_come_near_the_limit(project):
    project.update_config(
        quantize={"method": "tuned"}, calibration={"images": str(ROOT / "calibration/synthetic")}
    )

    def quantize(max_drift, **settings):
        project.update_config(verify={"max_drift": max_drift}, quantize=settings)
        return converter.quantize(project.config, project.out)["rv1126b"]

    plain = quantize(25)
    assert plain.quantization.mixed_precision is None and plain.npu.float_layers == 0
    assert quantize(20).artifacts == plain.artifacts

    def evaluate_model(holdout, model, evaluate=Holdout.evaluate_model):
        """Replace the drift, which for the demo model is mostly noise."""
        return replace(evaluate(holdout, model), drift=1 if model.float_layers else 9)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Holdout, "evaluate_model", evaluate_model)
        mixed = quantize(10, max_slowdown=40)
    chosen = mixed.quantization.mixed_precision
    assert 0 < chosen.slowdown <= 40 and mixed.npu.float_layers > 0
    in_float16 = {
        layer.name for layer in mixed.npu.layers if layer.op.startswith("Conv") and "16" in layer.dtype
    }
    assert in_float16 and all(any(name.startswith(prefix) for prefix in chosen.layers) for name in in_float16)
    assert converter.verify(project.config, project.out)["rv1126b"].passed
    assert quantize(25).npu.float_layers == 0
