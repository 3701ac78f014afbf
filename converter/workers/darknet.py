"""Runs a Darknet model with the reader of OpenCV 4, which OpenCV 5 no longer has."""

from typing import List, Tuple

import cv2
import numpy as np


def run(images: np.ndarray, cfg: str, weights: str, layer_names: List[str]) -> Tuple[str, List[np.ndarray]]:
    """Return the reference's description and the NCHW outputs of the named layers."""
    if not hasattr(cv2.dnn, "readNetFromDarknet"):
        raise RuntimeError(f"OpenCV {cv2.__version__} has no Darknet reader; install OpenCV 4 in its place")
    network = cv2.dnn.readNetFromDarknet(cfg, weights)
    network.enableWinograd(False)
    network.setInput(images)
    return f"OpenCV {cv2.__version__}", list(network.forward(layer_names))
