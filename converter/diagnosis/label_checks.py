"""Running the tests that need labels, on a small sample first."""

from converter.common.concurrency import map_in_threads
from converter.dataset.images import ImageFile, read_image_header
from converter.dataset.labels import Labels
from converter.dataset.labels.orientation import ImageHeader
from converter.diagnosis.class_ids import check_class_ids
from converter.diagnosis.label_geometry import check_label_geometry
from converter.diagnosis.labeled_image import LabeledImage
from converter.diagnosis.resize import check_resize, swap_resize_mode
from converter.diagnosis.sampler import Sampler
from converter.runtime.spec import Detector
from converter.schemas.finding import Finding

_IMAGE_COUNTS = (32, 96)
"""The larger sample is used only if the smaller one is inconclusive."""
_MAX_ROTATED_IMAGES = 16


def run_resize_and_class_tests(sampler: Sampler, detector: Detector, labels: Labels) -> list[Finding]:
    """Return the findings `resize` and `class_ids`."""
    labeled = _list_labeled(sampler, labels)
    for count in _IMAGE_COUNTS:
        resize, can_be_wrong = check_resize(sampler, detector, labels, labeled[:count])
        # With the wrong resize mode the model may miss a whole class.
        corrected = swap_resize_mode(detector) if resize.fails else detector
        results = _detect_objects(sampler, corrected, labels, labeled[:count])
        class_ids = check_class_ids(results, detector, labels.source_index_by_number)
        if count >= len(labeled) or not (can_be_wrong or class_ids.verdict == "undecided"):
            break
    return [resize, class_ids]


def run_label_geometry_test(
    sampler: Sampler, detector: Detector, labels: Labels, boxes_are_final: bool
) -> Finding:
    """Images with an EXIF orientation are added to each sample, since they may be few."""
    labeled = _list_labeled(sampler, labels)
    headers = {image: ImageHeader(*read_image_header(image.path)) for image in labeled}
    rotated = [image for image in labeled if headers[image].orientation > 1][:_MAX_ROTATED_IMAGES]
    for count in _IMAGE_COUNTS:
        images = list(dict.fromkeys([*labeled[:count], *rotated]))
        results = _detect_objects(sampler, detector, labels, images)
        finding = check_label_geometry(results, [headers[image] for image in images], boxes_are_final)
        if count >= len(labeled) or finding.verdict != "undecided":
            break
    return finding


def _list_labeled(sampler: Sampler, labels: Labels) -> list[ImageFile]:
    return [image for image in sampler.images if len(labels.boxes.get(image.name, ()))]


def _detect_objects(
    sampler: Sampler, detector: Detector, labels: Labels, images: list[ImageFile]
) -> list[LabeledImage]:
    def detect_image(image: ImageFile) -> LabeledImage:
        detections = sampler.get_detections(image, detector, detector.input)
        return LabeledImage.from_labels(labels, image.name, detections)

    return list(map_in_threads(detect_image, images))
