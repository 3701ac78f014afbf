"""A verified build, as the input of a comparison."""

from dataclasses import dataclass

from converter.runtime.detections import Detections
from converter.schemas.manifest import Photos
from converter.schemas.photo_index import Id, PhotoIndex
from converter.schemas.report import Report


@dataclass(frozen=True)
class StoredBuild:
    """What a target's directory holds. Only the report is always there: release 0.1.0 wrote no index."""

    report: Report
    image_set: Photos | None
    index: PhotoIndex | None
    detections: dict[Id, Detections] | None
    """The quantized model's detections, by image id."""
    category_ids: list[Id | None]
    """The category id that each class index in `found` stands for."""
