"""Label files: COCO, YOLO, Pascal VOC, CVAT, Label Studio, labelme and keras-yolo3."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from converter.dataset.images import ImageFile
from converter.dataset.labels.annotations import GroundTruthBoxes, Labels
from converter.dataset.labels.files import list_label_files
from converter.runtime.spec import Detector

__all__ = ["GroundTruthBoxes", "Labels", "list_label_files", "load_labels"]


def load_labels(
    path: Path, images: Sequence[ImageFile], detector: Detector, class_map: Mapping[str, str] | None = None
) -> Labels:
    """Load the boxes of `detector.classes` in `images` from a label file or directory in any format."""
    from converter.dataset.labels.assemble import assemble_labels

    return assemble_labels(path, images, detector, class_map or {})
