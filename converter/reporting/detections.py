"""Detections as a COCO results file."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from converter.metrics.agreement import drop_non_finite
from converter.runtime.detections import Detections
from converter.schemas.photo_index import Id, PhotoIndex

_ROW = '{"image_id":%s,"category_id":%s,"bbox":[%.3f,%.3f,%.3f,%.3f],"score":%.9g}'


def write_detections(path: Path, detections: Sequence[Detections], index: PhotoIndex) -> None:
    """Write one row per line, image by image. An image or class without an id is omitted."""
    categories = [None if id_ is None else json.dumps(id_) for id_ in index.category_ids]
    with path.open("w", encoding="utf-8") as file:
        file.write("[")
        separator = "\n"
        for entry, boxes in zip(index.photos, map(drop_non_finite, detections), strict=True):
            if entry.image_id is None:
                continue
            image = json.dumps(entry.image_id)
            rows = [
                _ROW % (image, category, left, top, right - left, bottom - top, score)
                for (left, top, right, bottom), score, class_id in zip(
                    boxes.xyxy.tolist(), boxes.scores.tolist(), boxes.class_ids.tolist(), strict=True
                )
                if (category := categories[class_id]) is not None
            ]
            if rows:
                file.write(separator + ",\n".join(rows))
                separator = ",\n"
        file.write("\n]\n")


def read_detections(path: Path) -> tuple[dict[Id, Detections], list[Id | None]]:
    """Return the detections by image id, and the category id of each of their class indices."""
    rows: dict[Id, list[tuple[float, ...]]] = defaultdict(list)
    positions: dict[Id | None, int] = {}

    def add_row(row: dict) -> None:
        left, top, width, height = row["bbox"]
        position = positions.setdefault(row["category_id"], len(positions))
        rows[row["image_id"]].append((left, top, left + width, top + height, row["score"], position))

    json.loads(path.read_bytes(), object_hook=add_row)
    return {image: Detections.from_rows(table) for image, table in rows.items()}, list(positions)
