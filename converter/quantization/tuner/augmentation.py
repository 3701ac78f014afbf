"""Augmenting the calibration images, so that the tuner does not overfit to few or similar ones."""

import cv2
import numpy as np

from converter.runtime.spec import Preprocessing

_TARGET_SCENE_COUNT = 64
_SAME_SCENE_CORRELATION = 0.8
"""Images whose thumbnails correlate above this show one scene."""


def count_scenes(images: list[np.ndarray], spec: Preprocessing) -> float:
    """Return the effective scene count: each image counts as 1 over the number of similar images."""
    small = np.array([cv2.resize(pixels, (16, 16), interpolation=cv2.INTER_AREA) for pixels in images], float)
    content = np.where(small == spec.pad, np.nan, small).reshape(len(images), -1)
    descriptors = np.nan_to_num(
        content - np.nansum(content, 1, keepdims=True) / np.isfinite(content).sum(1, keepdims=True).clip(1)
    )
    descriptors /= np.linalg.norm(descriptors, axis=1, keepdims=True).clip(1e-9)
    return float((1 / (descriptors @ descriptors.T > _SAME_SCENE_CORRELATION).sum(1).clip(1)).sum())


def augment_images(images: list[np.ndarray], scene_count: float) -> list[np.ndarray]:
    """Return one flipped, zoomed, shifted and relit copy for each missing scene, with a fixed seed."""
    random = np.random.default_rng(0)
    height, width, channels = images[0].shape
    views = []
    for index in range(int(_TARGET_SCENE_COUNT - scene_count)):
        zoom = np.exp(random.uniform(-0.5, 0.8)) * np.array([random.choice([-1, 1]), 1])
        center = random.uniform(0.3, 0.7, 2) * (width, height)
        move = np.column_stack([np.diag(zoom), np.array([width, height]) / 2 - zoom * center])
        view = cv2.warpAffine(
            images[index % len(images)], move, (width, height), borderMode=cv2.BORDER_REFLECT
        ).reshape(height, width, channels)
        gain = np.exp(random.uniform(-0.4, 0.4) + random.uniform(-0.15, 0.15, channels))
        views.append(((view - 128.0) * gain + 128 + random.uniform(-30, 30)).clip(0, 255).astype(np.uint8))
    return views
