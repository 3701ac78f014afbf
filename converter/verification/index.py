"""Indexing a run's images and labels, so that a later build can be compared with it."""

from converter.dataset.labels import GroundTruthBoxes, Labels
from converter.schemas.photo_index import Id, IndexedPhoto, Label, PhotoIndex
from converter.verification.inputs import VerificationInputs


def index_images(evidence: VerificationInputs, labels: Labels | None) -> PhotoIndex:
    """Index the images by the label file's ids.

    One that a COCO file lacks gets none: COCO tools reject others.
    """

    def get_image_id(name: str) -> Id | None:
        return labels.image_ids.get(name, None if labels.format == "coco" else name) if labels else name

    classes = evidence.detector.classes
    truth = labels.get_boxes(evidence.photos) if labels else [None] * len(evidence.photos)
    digests = evidence.digests or [image.name for image in evidence.photos]
    return PhotoIndex(
        classes=classes,
        category_ids=labels.category_ids if labels else list(range(len(classes))),
        photos=[
            IndexedPhoto(
                name=image.name,
                sha256=digest,
                image_id=get_image_id(image.name),
                labels=None if boxes is None else _to_label_rows(boxes),
            )
            for image, digest, boxes in zip(evidence.photos, digests, truth, strict=True)
        ],
    )


def _to_label_rows(boxes: GroundTruthBoxes) -> list[Label]:
    columns = *boxes.xyxy.T, boxes.class_ids, boxes.crowd, boxes.difficult, boxes.areas
    return list(zip(*(column.tolist() for column in columns), strict=True))
