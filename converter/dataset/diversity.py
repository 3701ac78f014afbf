"""Selecting a diverse subset of images by clustering their thumbnails."""

from collections.abc import Sequence

import cv2
import numpy as np

from converter.common.concurrency import map_in_threads
from converter.dataset.images import ImageFile, load_preview

_MAX_CANDIDATES = 2000


def _load_thumbnail(image: ImageFile) -> np.ndarray:
    return cv2.resize(load_preview(image.path), (6, 6), interpolation=cv2.INTER_AREA).ravel()


def check_readable(images: Sequence[ImageFile]) -> None:
    """Decode a preview of each image, and raise InputError for the first that is unreadable."""
    for _ in map_in_threads(_load_thumbnail, images):
        pass


def select_diverse_images(images: Sequence[ImageFile], count: int) -> list[ImageFile]:
    """Return at most `count` images in their original order: the one nearest each cluster's mean."""
    from scipy.cluster.hierarchy import cut_tree, ward

    if len(images) <= count:
        return list(images)
    images = images[:: -(-len(images) // _MAX_CANDIDATES)]
    features = np.array(list(map_in_threads(_load_thumbnail, images)), np.float64)
    clusters = cut_tree(ward(features), n_clusters=count).ravel()
    selected_indices = []
    for cluster in np.unique(clusters):
        (members,) = np.nonzero(clusters == cluster)
        distances = np.linalg.norm(features[members] - features[members].mean(0), axis=1)
        selected_indices.append(members[distances.argmin()])
    return [images[index] for index in sorted(selected_indices)]
