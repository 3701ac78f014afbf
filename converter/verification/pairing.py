"""Aligning two builds by image and by class."""

from dataclasses import dataclass, replace

import numpy as np

from converter.dataset.labels import GroundTruthBoxes
from converter.metrics.score import compute_map
from converter.runtime.detections import Detections
from converter.schemas.photo_index import Id, IndexedPhoto, Label, PhotoIndex
from converter.verification.stored_build import StoredBuild

_SAME_AP = 0.25
"""In points. The detections files round their boxes, so an AP computed from them may differ this little."""


@dataclass(frozen=True)
class Pairing:
    """Both builds' detections in the images and classes that they share."""

    classes: list[str]
    image_names: list[str]
    truth: list[GroundTruthBoxes | None]
    old: list[Detections]
    new: list[Detections]
    digests: list[str]
    """The SHA-256 of each image, in the order of `image_names`."""


def pair_builds(old: StoredBuild, new: StoredBuild) -> Pairing | None:
    """Return None if the images cannot be aligned. The labels are those of `new`, if it has any."""
    indexes = _resolve_indexes(old, new)
    if indexes is None:
        return None
    first, second = indexes
    stored = [
        {n for n, id_ in zip(i.classes, i.category_ids, strict=True) if id_ is not None} for i in indexes
    ]
    classes = [name for name in second.classes if name in stored[0] and name in stored[1]]
    earlier = {image.sha256: image for image in first.photos if image.image_id is not None}
    later = [image for image in second.photos if image.image_id is not None and image.sha256 in earlier]
    sides = [earlier[image.sha256] for image in later], later
    labeled = 1 if any(image.labels for image in later) else 0
    positions = _find_class_indices(indexes[labeled].classes, classes)
    pairing = Pairing(
        classes,
        [image.name for image in sides[0 if second.anonymous else 1]],
        [None if image.labels is None else _to_boxes(image.labels, positions) for image in sides[labeled]],
        select_detections(old.detections or {}, old.category_ids, first, sides[0], classes),
        select_detections(new.detections or {}, new.category_ids, second, sides[1], classes),
        [image.sha256 for image in later],
    )
    if old.index and not new.index:
        return pairing if _matches_reported_ap(new, pairing.new, pairing) else None
    if new.index and not old.index:
        return pairing if _matches_reported_ap(old, pairing.old, pairing) else None
    return pairing


def _resolve_indexes(old: StoredBuild, new: StoredBuild) -> tuple[PhotoIndex, PhotoIndex] | None:
    """Return both image indexes. A build of release 0.1.0 uses the other's, if their images are identical."""
    if old.detections is None or new.detections is None:
        return None
    if old.index and new.index:
        return old.index, new.index
    if old.image_set is None or old.image_set != new.image_set:
        return None
    if guide := old.index or new.index:
        if guide.anonymous:  # It lacks the image ids that the other build's detections use.
            return None
        return old.index or _infer_index(old, guide), new.index or _infer_index(new, guide)
    if (
        _get_class_names(old) != _get_class_names(new)
        or old.report.labelled_photos != new.report.labelled_photos
    ):
        return None
    # Neither has an index, but both use the same ids. That is enough to measure their agreement.
    categories: list[Id | None] = list(dict.fromkeys([*old.category_ids, *new.category_ids]))
    images = [
        IndexedPhoto(name=str(id_), sha256=str(id_), image_id=id_, labels=None)
        for id_ in old.detections | new.detections
    ]
    bare = PhotoIndex(classes=list(map(str, categories)), category_ids=categories, photos=images)
    return bare, bare


def _get_class_names(build: StoredBuild) -> list[str]:
    return [group.name for group in build.report.classes]


def _infer_index(build: StoredBuild, guide: PhotoIndex) -> PhotoIndex:
    """Derive an index from `guide`. With labels, assume its ids; without, use names and indices."""
    classes = _get_class_names(build)
    if build.report.labelled_photos:
        ids = dict(zip(guide.classes, guide.category_ids, strict=True))
        return PhotoIndex(classes=classes, category_ids=list(map(ids.get, classes)), photos=guide.photos)
    images = [image.model_copy(update={"image_id": image.name, "labels": None}) for image in guide.photos]
    return PhotoIndex(classes=classes, category_ids=list(range(len(classes))), photos=images)


def _matches_reported_ap(build: StoredBuild, detections: list[Detections], pairing: Pairing) -> bool:
    """Return whether `detections`, read with inferred ids, reproduce the APs in the report of `build`."""
    if not build.report.labelled_photos:
        return True
    if (result := compute_map(pairing.truth, detections)) is None:
        return False
    reported = {group.name: group.ap.int8.map50 for group in build.report.classes if group.ap}
    gaps = [abs(ap - reported.get(pairing.classes[index], 0)) for index, ap in result.ap50.items()]
    return sum(gaps) / len(gaps) <= _SAME_AP


def _find_class_indices(names: list[str] | list[str | None], classes: list[str]) -> np.ndarray:
    """Return the index in `classes` of each of `names`, or -1."""
    indices: dict[str | None, int] = {name: position for position, name in enumerate(classes)}
    return np.array([indices.get(name, -1) for name in names], np.int32)


def _to_boxes(labels: list[Label], positions: np.ndarray) -> GroundTruthBoxes:
    table = np.array(labels, float).reshape(-1, 8)
    class_ids = positions[table[:, 4].astype(int)]
    table = table[class_ids >= 0]
    return GroundTruthBoxes(
        table[:, :4], class_ids[class_ids >= 0], table[:, 5] > 0, table[:, 6] > 0, table[:, 7]
    )


def select_detections(
    detections: dict[Id, Detections],
    category_ids: list[Id | None],
    index: PhotoIndex,
    images: list[IndexedPhoto],
    classes: list[str],
) -> list[Detections]:
    """Return the stored `detections` for each of `images`, with class ids that index `classes`."""
    names = dict(zip(index.category_ids, index.classes, strict=True))
    positions = _find_class_indices(
        [None if id_ is None else names.get(id_) for id_ in category_ids], classes
    )
    by_id: dict[Id | None, Detections] = dict(detections.items())
    results = []
    for image in images:
        boxes = by_id.get(image.image_id) or Detections.from_rows([])
        class_ids = positions[boxes.class_ids]
        results.append(replace(boxes, class_ids=class_ids)[class_ids >= 0])
    return results
