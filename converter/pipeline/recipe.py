"""The stage that computes an 8-bit recipe, before any toolkit runs."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from converter.pipeline.stage import Stage
from converter.pipeline.target_build import RecipeInputs, TargetBuild
from converter.schemas.recipe import QuantizationRequest

if TYPE_CHECKING:
    import numpy as np


def declare_recipe(build: TargetBuild) -> Stage[None]:
    """Chips with the same arithmetic share this stage. Its optional resource is `pixels`."""
    if build.recipe.request is None:
        raise ValueError("A float16 build has no 8-bit recipe.")
    request = build.recipe.request.model_copy(update={"max_drift": build.max_drift})
    name = f"recipe {request.number_format} {'mixed' if request.max_slowdown else 'plain'}"
    return Stage(name, partial(_write_recipe, build.recipe, request))


def load_calibration_pixels(inputs: RecipeInputs) -> list[np.ndarray]:
    """Preprocess a bounded, diverse subset of the images, so that memory does not grow with their number."""
    from converter.common.concurrency import map_in_threads
    from converter.dataset.diversity import select_diverse_images
    from converter.dataset.inputs import load_pixels

    images = select_diverse_images(inputs.images, inputs.method.max_image_count)
    return list(map_in_threads(lambda image: load_pixels(image.path, inputs.detector.input)[0], images))


def _write_recipe(
    inputs: RecipeInputs,
    request: QuantizationRequest,
    directory: Path,
    pixels: list[np.ndarray] | None = None,
) -> None:
    from converter.quantization.prepare import prepare_recipe

    pixels = pixels or load_calibration_pixels(inputs)
    prepare_recipe(request, inputs.onnx_path, pixels, inputs.detector, directory)
