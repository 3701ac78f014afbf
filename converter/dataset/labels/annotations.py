"""Annotations as a label file states them, and the ground truth that evaluation uses."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, NamedTuple

from converter.dataset.images import ImageFile

if TYPE_CHECKING:
    import numpy as np

LabelId = int | str
Corners = tuple[float, float, float, float]


class BoxAnnotation(NamedTuple):
    """One box as written. `label` is its class id in the file, or its name if the format has no ids."""

    label: LabelId
    xyxy: Corners
    crowd: bool = False
    difficult: bool = False
    area: float | None = None


@dataclass(frozen=True)
class ImageAnnotations:
    """The annotations of one image."""

    boxes: list[BoxAnnotation]
    size_wh: tuple[float, float] | None = None
    polygon_count: int = 0
    """YOLO rows that were read as polygons."""
    pose_like_count: int = 0
    """Polygon rows that look like a box followed by keypoints."""


@dataclass(frozen=True)
class ImageEntry:
    """One image in an annotation set. `read` is called only if the image is being verified."""

    path: str
    read: Callable[[], ImageAnnotations]
    id: LabelId | None = None


@dataclass(frozen=True)
class AnnotationSet:
    """The entries and class names of a dataset's label files."""

    format: str
    entries: list[ImageEntry]
    names: dict[LabelId, str] | None = None
    """Class names in id order, where the set declares them."""


@dataclass(frozen=True, eq=False)
class GroundTruthBoxes:
    """One image's ground truth as parallel arrays: `xyxy` in pixels, indices into `Detector.classes`."""

    xyxy: np.ndarray
    class_ids: np.ndarray
    crowd: np.ndarray
    difficult: np.ndarray
    areas: np.ndarray

    def __len__(self) -> int:
        return len(self.class_ids)

    def __getitem__(self, index: np.ndarray) -> GroundTruthBoxes:
        return GroundTruthBoxes(*(getattr(self, column.name)[index] for column in fields(self)))

    @property
    def counted(self) -> np.ndarray:
        """A mask of the boxes that count toward recall."""
        return ~(self.crowd | self.difficult)


@dataclass(frozen=True)
class Labels:
    """Ground truth, matched to the images and to the model's classes."""

    format: str
    boxes: dict[str, GroundTruthBoxes]
    """By image name. An image that the labels do not cover is absent."""
    image_ids: dict[str, LabelId]
    """By image name: COCO's image id, or in the other formats the name again."""
    category_ids: list[LabelId | None]
    """For each of `Detector.classes`, its id in the label file; None where it has none."""
    notes: list[str] = field(default_factory=list)
    dropped_boxes: dict[str, GroundTruthBoxes] = field(default_factory=dict)
    """The boxes of the classes that `keep_classes` drops, with indices into `Detector.source_classes`."""
    source_index_by_number: dict[int, int] | None = None
    """If the labels have class numbers and no names: each number's index in `Detector.source_classes`."""

    def get_boxes(self, images: Iterable[ImageFile]) -> list[GroundTruthBoxes | None]:
        """Return each image's boxes, or None for an image that the labels do not cover."""
        return [self.boxes.get(image.name) for image in images]
