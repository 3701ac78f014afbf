"""The images on which the two models disagree most, small enough to embed, with their boxes."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from converter.common.errors import InputError
from converter.dataset.images import load_image
from converter.metrics.agreement import MatchedDetections, drop_non_finite, match_detections
from converter.reporting.tables import truncate_name
from converter.schemas.comparison import Disagreement
from converter.verification.inputs import VerificationInputs

VIEW = 560
"""The longer side of an image, in the units of its marks."""
MAX_MARKS = 60
_MAX_SIDE = 800
_MAX_JPEG_BYTES = 200_000


@dataclass(frozen=True)
class Mark:
    kind: str
    """same, moved, lost or new; or absent, for where the other model has a lost or new box."""
    xywh: tuple[float, ...]
    text: str


@dataclass(frozen=True)
class GalleryImage:
    about: Disagreement
    size_wh: tuple[float, float]
    jpeg: str | None
    """In base64; None if the image can no longer be read."""
    sides: tuple[list[Mark], list[Mark]]


def create_gallery_image(about: Disagreement, evidence: VerificationInputs) -> GalleryImage:
    width, height = evidence.sizes_wh[about.index]
    scale = VIEW / max(width, height)
    detections = (
        drop_non_finite(evidence.reference[about.index]),
        drop_non_finite(evidence.quantized[about.index]),
    )
    first, second = (
        _create_marks(side, kind, scale, evidence.detector.classes)
        for side, kind in zip(
            match_detections(*detections, evidence.detector.thresholds), ("lost", "new"), strict=True
        )
    )

    def create_absent_marks(marks: list[Mark]) -> list[Mark]:
        return [Mark(f"absent {m.kind}", m.xywh, m.text) for m in marks if m.kind in ("lost", "new")]

    try:
        jpeg = _encode_jpeg(load_image(evidence.photos[about.index].path))
    except InputError:
        jpeg = None
    size = round(width * scale, 1), round(height * scale, 1)
    return GalleryImage(
        about, size, jpeg, (create_absent_marks(second) + first, create_absent_marks(first) + second)
    )


def _create_marks(side: MatchedDetections, missed: str, scale: float, classes: list[str]) -> list[Mark]:
    """Return the marks in drawing order: mismatches last, so that they are on top."""
    rank, marks = side.moved + 2 * side.missed, []
    for index in np.lexsort((side.boxes.scores, rank))[-MAX_MARKS:]:
        left, top, right, bottom = (side.boxes.xyxy[index] * scale).tolist()
        marks.append(
            Mark(
                ("same", "moved", missed)[rank[index]],
                tuple(round(value, 1) for value in (left, top, right - left, bottom - top)),
                f"{truncate_name(classes[side.boxes.class_ids[index]], 24)} {side.boxes.scores[index]:.2f}",
            )
        )
    return marks


def _encode_jpeg(rgb: np.ndarray) -> str:
    image, side = Image.fromarray(rgb), _MAX_SIDE
    while True:
        image.thumbnail((side, side))
        image.save(buffer := io.BytesIO(), "JPEG", quality=80)
        if buffer.tell() <= _MAX_JPEG_BYTES:
            return base64.b64encode(buffer.getvalue()).decode()
        side = side * 3 // 4
