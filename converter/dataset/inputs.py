"""Loading an image file as a model's input."""

from pathlib import Path

import numpy as np

from converter.dataset.images import load_image
from converter.runtime.preprocessing import LetterboxTransform, preprocess_image
from converter.runtime.spec import Preprocessing


def load_pixels(path: Path, spec: Preprocessing) -> tuple[np.ndarray, LetterboxTransform]:
    return preprocess_image(load_image(path), spec)
