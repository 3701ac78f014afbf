"""The content of detections/photos.json: the images behind the detections files, with their labels."""

from typing import Literal

from converter.schemas.record import Record

Id = int | str
Label = tuple[float, float, float, float, int, bool, bool, float]
"""Left, top, right, bottom, the class index, is a crowd, is difficult, area."""


class IndexedPhoto(Record):
    """One verification image."""

    name: str
    sha256: str
    image_id: Id | None
    """Its id in the detections files; None if it has no rows there, since the COCO file does not list it."""
    labels: list[Label] | None
    """None if the labels do not cover it."""


class PhotoIndex(Record):
    """The data needed to score a build's detections again, without its images and label files."""

    format: Literal[1] = 1
    anonymous: bool = False
    """Whether this is the published form, in which each name and image id is the digest, with no labels."""
    classes: list[str]
    category_ids: list[Id | None]
    """Each class's id in the detections files; None if it has no rows there."""
    photos: list[IndexedPhoto]
