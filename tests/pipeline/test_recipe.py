from dataclasses import replace

from converter.dataset.images import find_images
from converter.pipeline.recipe import load_calibration_pixels
from converter.pipeline.target_build import RecipeInputs
from converter.runtime.spec import Detector, Preprocessing
from converter.targets.methods import METHODS
from tests.projects import ROOT


def test_calibration_is_limited_to_the_max_image_count_of_the_method():
    images = find_images(ROOT / "calibration/synthetic")[:6]
    detector = Detector(Preprocessing((32, 32)), [], [], [], [])
    inputs = RecipeInputs(None, detector, replace(METHODS["mmse"], max_image_count=4), None, None, images)
    assert len(load_calibration_pixels(inputs)) == 4
