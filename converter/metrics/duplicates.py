"""Detection of objects that an earlier image already showed.

A car parked before a fixed camera is one object in all images, and so is each object in the copies of an
image. Two boxes are one object if they overlap and their patches are similar. `ReferenceImages` also
recognizes an object that has moved a short distance, as between frames of one video.
"""

from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from converter.runtime.detections import compute_box_iou

_SIDE = 256
"""Of a thumbnail, in pixels. It is square whatever the image's shape."""
_CELLS = 8
"""A patch is the mean color in each of this many rows and columns of a box."""
_SHIFTS = np.array([(x, y) for x in (-1, -0.5, 0, 0.5, 1) for y in (-1, -0.5, 0, 0.5, 1)]) / _CELLS
"""The offsets at which an object is searched for, in box widths and heights, to tolerate camera shake."""
_NOISE = 3.0
"""Gray levels. Patches that vary by less are flat, and look alike."""
_MAX_GAIN = 1.5
_MIN_IOU = 0.5
"""An IoU."""
_MIN_OBJECT_SIMILARITY = 0.93
_MIN_CANDIDATE_SIMILARITY = 0.6
"""The similarity from which a tracked object is compared closely."""
_MIN_SCENE_SIMILARITY = 0.75
"""The same for a whole reference image."""
_CANDIDATES = 4
"""How many tracked objects are tried for a box, and how many known images for an image."""
_MAX_TRACKED_OBJECTS = 4000
"""Past this many objects, the least recently seen are evicted."""
_MAX_ADDED = 500
_MAX_DISPLACEMENT = 1.5
"""How far a moving object is searched for, in multiples of its box's width and height."""
_CORE_FRACTION = 0.6
"""The central part of a box that is matched after a move, since the background at its edges has changed."""
_TEMPLATE_SIDE = 12
_MIN_CORRELATION = 0.8
"""The normalized cross-correlation from which a template match is compared closely."""
_MIN_TEMPLATE_DEVIATION = 10
"""Gray levels. A flatter template matches too many locations to identify an object."""
_MIN_MOTION_SIMILARITY = 0.5
_MOTION_CANDIDATES = 2
"""The number of known images, the most similar first, that are searched for moving objects."""


def create_thumbnail(pixels: np.ndarray) -> bytes:
    """Return `pixels`, in one or three channels, as a square JPEG of about 20 kB."""
    small = cv2.resize(pixels, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()


class StaticObjectTracker:
    """Tracks the position and appearance of objects over a series of images."""

    def __init__(self) -> None:
        self._image_count = 0
        self._boxes = np.zeros((_MAX_TRACKED_OBJECTS, 4))
        self._patches = np.zeros((_MAX_TRACKED_OBJECTS, 3 * _CELLS**2), np.float32)
        self._class_ids, self._last_image_indices = np.zeros((2, _MAX_TRACKED_OBJECTS), int)

    def add_objects(
        self, jpeg: bytes, size_wh: tuple[int, int], xyxy: np.ndarray, class_ids: np.ndarray | None = None
    ) -> np.ndarray:
        """Record one image's boxes, and return a mask of those whose object no earlier image showed.

        `jpeg` is the image's thumbnail, and `size_wh` its size in the units of `xyxy`. With `class_ids`, an
        object is tracked once for each class that it is detected as.
        """
        if not len(xyxy):
            return np.zeros(0, bool)
        image, boxes = _decode_thumbnail(jpeg), xyxy / np.tile(size_wh, 2)
        class_ids = np.zeros(len(boxes), int) if class_ids is None else class_ids
        patches = image.extract_patches(boxes)
        is_tracked, repeated = self._match_objects(image, boxes, class_ids, patches)
        self._image_count += 1
        self._last_image_indices[repeated] = self._image_count
        added = np.flatnonzero(~is_tracked)[:_MAX_TRACKED_OBJECTS]
        rows = np.argsort(self._last_image_indices, kind="stable")[: len(added)]
        self._boxes[rows], self._patches[rows] = boxes[added], patches[added]
        self._class_ids[rows], self._last_image_indices[rows] = class_ids[added], self._image_count
        return ~is_tracked

    def _match_objects(
        self, image: _IntegralImage, boxes: np.ndarray, class_ids: np.ndarray, patches: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a mask of the `boxes` that match a tracked object, and a mask of those tracked objects."""
        near = (compute_box_iou(boxes, self._boxes) > _MIN_IOU) & (class_ids[:, None] == self._class_ids)
        is_tracked, repeated = np.zeros(len(boxes), bool), np.zeros(len(self._boxes), bool)
        for box in np.flatnonzero(near.any(axis=1)):
            rows = np.flatnonzero(near[box])
            if len(
                rows := rows[
                    _find_similar_patches(patches[box], self._patches[rows], _MIN_CANDIDATE_SIMILARITY)
                ]
            ):
                rows = rows[image.contains_patches(self._patches[rows], self._boxes[rows])]
                is_tracked[box], repeated[rows] = len(rows) > 0, True
        return is_tracked, repeated


class ReferenceImages:
    """Images to search for duplicates, whether or not a model detected anything in them.

    They are the initial ones, such as the calibration images, and the last `_MAX_ADDED` added.
    """

    def __init__(self, thumbnails: Sequence[bytes]) -> None:
        self._first_added = len(thumbnails)
        self._thumbnails = list(thumbnails)
        self._global_patches = [_decode_thumbnail(jpeg).global_patch for jpeg in thumbnails]

    def add_image(self, jpeg: bytes) -> None:
        self._thumbnails.append(jpeg)
        self._global_patches.append(_decode_thumbnail(jpeg).global_patch)
        if len(self._global_patches) > self._first_added + _MAX_ADDED:
            del self._thumbnails[self._first_added], self._global_patches[self._first_added]

    def find_duplicates(self, jpeg: bytes, size_wh: tuple[int, int], xyxy: np.ndarray) -> np.ndarray:
        """Return a mask of the boxes whose content a reference image has at or near the same position."""
        is_duplicate = np.zeros(len(xyxy), bool)
        if len(xyxy) and len(self._thumbnails):
            image, boxes = _decode_thumbnail(jpeg), xyxy / np.tile(size_wh, 2)
            global_patches = np.array(self._global_patches)
            for index in _find_similar_patches(image.global_patch, global_patches, _MIN_SCENE_SIMILARITY):
                if len(rest := boxes[~is_duplicate]):
                    is_duplicate[~is_duplicate] = _decode_thumbnail(self._thumbnails[index]).contains_patches(
                        image.extract_patches(rest), rest
                    )
            for index in _find_similar_patches(image.global_patch, global_patches, _MIN_MOTION_SIMILARITY)[
                :_MOTION_CANDIDATES
            ]:
                known = _decode_thumbnail(self._thumbnails[index])
                has_moved = np.array(
                    [known.contains_moved_object(image, box) for box in boxes[~is_duplicate]], bool
                )
                # If most objects match, both images show one moment, so the rest are duplicates too.
                is_duplicate[~is_duplicate] = has_moved | (2 * has_moved.sum() > len(has_moved))
        return is_duplicate


class _IntegralImage:
    """A thumbnail as a summed-area table, which gives any rectangle's mean color in constant time."""

    def __init__(self, jpeg: bytes) -> None:
        self._pixels = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
        self._sums = cv2.integral(self._pixels)
        self.global_patch = self.extract_patches(np.array([[0.0, 0.0, 1.0, 1.0]]))[0]
        """The whole image as one patch."""

    def extract_patches(self, boxes: np.ndarray) -> np.ndarray:
        """Return a row of mean colors for each of `boxes`, whose corners are fractions of the image size."""
        steps = np.linspace(0, 1, _CELLS + 1)[:, None]
        edges = np.clip(boxes[:, None, :2] + steps * (boxes[:, None, 2:] - boxes[:, None, :2]), 0, 1) * _SIDE
        # Each cell covers the pixels that it touches, so it has one even in a tiny box.
        first = np.minimum(edges[:, :-1].astype(int), _SIDE - 1)
        last = np.maximum(np.ceil(edges[:, 1:]).astype(int), first + 1)
        left, right = first[:, None, :, 0], last[:, None, :, 0]
        top, bottom = first[:, :, None, 1], last[:, :, None, 1]
        table = self._sums
        sums = table[bottom, right] - table[top, right] - table[bottom, left] + table[top, left]
        means = sums / ((right - left) * (bottom - top))[..., None]
        return means.reshape(len(boxes), -1).astype(np.float32)

    def contains_patches(self, patches: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """Return a mask of the `patches` of another image that this image has at or near their `boxes`."""
        offsets = np.tile(_SHIFTS * (boxes[:, None, 2:] - boxes[:, None, :2]), 2)
        here = self.extract_patches((boxes[:, None] + offsets).reshape(-1, 4)).reshape(
            len(boxes), len(_SHIFTS), -1
        )
        return _compute_ssim(patches[:, None], here).max(axis=1) > _MIN_OBJECT_SIMILARITY

    def contains_moved_object(self, other: _IntegralImage, box: np.ndarray) -> bool:
        """Whether the object in `box` of `other` is in this image, within `_MAX_DISPLACEMENT` of `box`."""
        center, size = (box[:2] + box[2:]) / 2, box[2:] - box[:2]
        core_size = _CORE_FRACTION * size
        if core_size.min() * _SIDE < 1:
            return False
        core = np.concatenate([center - core_size / 2, center + core_size / 2])
        reach = core_size / 2 + _MAX_DISPLACEMENT * size
        window = np.clip(np.concatenate([center - reach, center + reach]), 0, 1)
        step = core_size / _TEMPLATE_SIDE
        window_wh = ((window[2:] - window[:2]) / step).astype(int)
        template = other.resample_region(core[:2], step, np.full(2, _TEMPLATE_SIDE))
        if window_wh.min() < _TEMPLATE_SIDE or cv2.meanStdDev(template)[1].max() < _MIN_TEMPLATE_DEVIATION:
            return False
        region = self.resample_region(window[:2], step, window_wh)
        _, correlation, _, location = cv2.minMaxLoc(cv2.matchTemplate(region, template, cv2.TM_CCOEFF_NORMED))
        if correlation < _MIN_CORRELATION:
            return False
        corner = window[:2] + step * location
        return bool(
            self.contains_patches(
                other.extract_patches(core[None]), np.concatenate([corner, corner + core_size])[None]
            )[0]
        )

    def resample_region(self, corner: np.ndarray, step: np.ndarray, size_wh: np.ndarray) -> np.ndarray:
        """Return `size_wh` samples from `corner` on, `step` apart, both in fractions of the image."""
        matrix = np.column_stack([np.diag(step * _SIDE), (corner + step / 2) * _SIDE - 0.5])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(
            self._pixels, matrix, size_wh.tolist(), flags=flags, borderMode=cv2.BORDER_REPLICATE
        )


@lru_cache(maxsize=2 * _CANDIDATES)
def _decode_thumbnail(jpeg: bytes) -> _IntegralImage:
    return _IntegralImage(jpeg)


def _find_similar_patches(patch: np.ndarray, others: np.ndarray, min_similarity: float) -> np.ndarray:
    """Return the indices of up to `_CANDIDATES` of `others` whose similarity to `patch` exceeds
    `min_similarity`.
    """
    similarities = _compute_ssim(patch, others)
    best = np.argsort(-similarities)[:_CANDIDATES]
    return best[similarities[best] > min_similarity]


def _compute_ssim(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the structural similarity (SSIM) of patches along the last axis: 1 if equal, 0 if unrelated.

    An exposure change of up to `_MAX_GAIN` is compensated first.
    """
    mean_a, mean_b = a.mean(axis=-1), b.mean(axis=-1)
    a, b = a - mean_a[..., None], b - mean_b[..., None]
    aa, ab, bb = (np.einsum("...i,...i", x, y) / a.shape[-1] for x, y in ((a, a), (a, b), (b, b)))
    gain = np.clip((mean_a + 1) / (mean_b + 1), 1 / _MAX_GAIN, _MAX_GAIN)
    floor = 2 * _NOISE**2
    brightness = (2 * mean_a * gain * mean_b + floor) / (mean_a**2 + (gain * mean_b) ** 2 + floor)
    return brightness * (2 * gain * ab + floor) / (aa + gain**2 * bb + floor)
