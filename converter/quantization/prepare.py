"""From the float model and images to a recipe, for each method."""

import logging
import shutil
from pathlib import Path

import numpy as np

from converter.common.concurrency import release_memory
from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.graph.graph import Graph
from converter.graph.onnx_io import read_onnx, write_onnx
from converter.graph.rewrites import apply_speed_rewrites
from converter.quantization.calibration_choice import NO_HOLDOUT, HoldoutScores, choose_calibration
from converter.quantization.fake_quant import QuantizedModel
from converter.quantization.holdout import Holdout
from converter.quantization.layer_errors import compute_layer_errors
from converter.quantization.minmax import Observation, compute_normal_ranges, observe_images, stack_peaks
from converter.quantization.mixed_precision import estimate_slowdown, iter_float_layer_sets
from converter.quantization.scheme import QuantizationScheme
from converter.quantization.tuner.budget import select_observed_images
from converter.quantization.tuner.tune import Tuner, TuningResult
from converter.runtime.spec import Detector
from converter.schemas.recipe import (
    MIXED_PRECISION_TARGET,
    MODEL,
    HoldoutResult,
    MixedPrecision,
    QuantizationRequest,
    Recipe,
)
from converter.targets.methods import METHODS
from converter.targets.profiles import NPU_PROFILES

log = logging.getLogger(__name__)


def prepare_recipe(
    request: QuantizationRequest, model: Path, images: list[np.ndarray], detector: Detector, directory: Path
) -> None:
    """Write the part of the recipe that needs no toolkit into `directory`."""
    graph, tuning = read_onnx(model), METHODS[request.calibration].is_tuned
    scheme = QuantizationScheme(NPU_PROFILES[request.number_format], request.weights == "per_channel")
    if tuning:
        images = select_observed_images(graph, images)
        if scheme.npu.uses_speed_rewrites:
            graph = apply_speed_rewrites(graph)
    observations = observe_images(graph, images, detector, request.score_floor)
    normal = QuantizedModel(graph, compute_normal_ranges(graph, stack_peaks(observations), scheme), scheme)
    if not np.isfinite(list(normal.ranges.values())).all():
        raise InputError(
            "The float model gives NaN or infinity on the calibration images.",
            "Check its weights, input.mean and input.std.",
            ErrorCode.MODEL_CORRUPT,
        )
    recipe = Recipe(
        precision=request.number_format,
        calibration=request.calibration,
        weights=request.weights,
        ranges=normal.ranges,
    )
    if tuning:
        recipe = _tune_with_fallback(request, recipe, normal, observations, detector, directory)
    else:
        shutil.copyfile(model, directory / MODEL)
    if recipe.method_spec.is_minmax:
        recipe = recipe.model_copy(
            update={"layer_errors": compute_layer_errors(normal, graph, images, detector)}
        )
    recipe.save(directory)


def complete_recipe(recipe: Recipe, images: list[np.ndarray], detector: Detector, directory: Path) -> None:
    """Add the layer errors to a compiled recipe, and save it."""
    if recipe.precision != "float16" and not recipe.layer_errors:
        graph = read_onnx(directory / MODEL)
        errors = compute_layer_errors(QuantizedModel.from_recipe(graph, recipe), graph, images, detector)
        recipe = recipe.model_copy(update={"layer_errors": errors})
    recipe.save(directory)


def _tune_with_fallback(
    request: QuantizationRequest,
    recipe: Recipe,
    normal: QuantizedModel,
    observations: list[Observation],
    detector: Detector,
    directory: Path,
) -> Recipe:
    """Tune, and write the tuned model unless `normal` is better on the holdout images."""
    holdout = Holdout.from_observations(observations, detector, request.score_floor)
    tuner = Tuner(normal.graph, observations[len(holdout) :], detector, request.score_floor, normal.scheme)
    tuned, choice = tuner.tune_model(), NO_HOLDOUT
    if holdout:
        tuned_scores, normal_scores = holdout.evaluate_model(tuned.model), holdout.evaluate_model(normal)
        result = HoldoutResult(
            drift=min(tuned_scores.drift, normal_scores.drift), max_drift=request.max_drift
        )
        recipe, final_scores = recipe.model_copy(update={"holdout": result}), tuned_scores
        if request.max_slowdown and result.is_near_limit:
            tuned, final_scores = _search_mixed_precision(tuner, tuned, tuned_scores, holdout, request)
        mixed_scores = final_scores if tuned.model.float_layers else None
        choice = choose_calibration(len(holdout), normal_scores, tuned_scores, mixed_scores)
    recipe = recipe.model_copy(update={"notes": list(map(str, choice.diagnostics))})
    if not choice.use_tuned:
        write_onnx(normal.graph, directory / MODEL)
        return recipe.model_copy(update={"calibration": "normal"})
    del tuner
    release_memory()
    model, images = tuned.model, [image.pixels for image in observations]
    write_onnx(model.graph, directory / MODEL)
    errors = compute_layer_errors(model, tuned.float_equivalent, images, detector, tuned.equalized.scales)
    return recipe.model_copy(
        update={
            "ranges": model.ranges,
            "mixed_precision": _describe_mixed_precision(model.graph, model.float_layers),
            "layer_errors": errors,
        }
    )


def _search_mixed_precision(
    tuner: Tuner, tuned: TuningResult, scores: HoldoutScores, holdout: Holdout, request: QuantizationRequest
) -> tuple[TuningResult, HoldoutScores]:
    """Return the model with the fewest float layers that reaches the target drift, else the best one.

    Drift grows roughly as the square root of the loss, so candidates predicted to miss are skipped.
    """
    goal = MIXED_PRECISION_TARGET * request.max_drift
    choices = list(iter_float_layer_sets(tuned.model.graph, tuned.equalized, request.max_slowdown))
    best, last_drift, last_share = (tuned, scores), scores.drift, 1.0
    for layers, share in choices:
        if last_drift * (share / last_share) ** 0.5 > goal and layers != choices[-1][0]:
            continue
        log.info("Trying %d layers in float16", sum(tuned.model.graph[name].op == "Conv" for name in layers))
        candidate = tuner.tune_model(layers)
        scores = holdout.evaluate_model(candidate.model)
        last_drift, last_share = scores.drift, max(share, 1e-9)
        best = min(best, (candidate, scores), key=lambda pair: pair[1].drift)
        if last_drift <= goal:
            break
    return best


def _describe_mixed_precision(graph: Graph, float_layers: frozenset[str]) -> MixedPrecision | None:
    if not float_layers:
        return None
    in_order = [name for name in graph.nodes if name in float_layers]
    return MixedPrecision(layers=in_order, slowdown=round(estimate_slowdown(graph, float_layers), 1))
