"""COCO JSON: one file with images, annotations and categories."""

from functools import partial
from pathlib import Path
from typing import Any

from converter.dataset.labels.annotations import (
    AnnotationSet,
    BoxAnnotation,
    ImageAnnotations,
    ImageEntry,
    LabelId,
)
from converter.dataset.labels.parsing import (
    MAX_FILE_BYTES,
    LabelFormatError,
    get_field,
    get_objects,
    make_corners,
    parse_json,
    parse_number,
    parse_size,
    report_format_errors,
)

_REMEDY = (
    "COCO labels contain images (id, file_name), categories (id, name) "
    "and annotations (image_id, category_id, bbox as x, y, width, height)."
)


def read_json(path: Path) -> Any:
    return parse_json(path, MAX_FILE_BYTES, _normalize_object)


def read_coco(path: Path, data: Any) -> AnnotationSet:
    with report_format_errors(str(path), _REMEDY):
        if not isinstance(data, dict):
            raise LabelFormatError("it contains a list, as detection results do, not labels")
        categories, images = _index_by_id(data, "categories"), _index_by_id(data, "images")
        sorted_ids = sorted(categories, key=lambda key: (float(key) if key.isdecimal() else -1, key))
        names = {categories[key]["id"]: str(get_field(categories[key], "name")) for key in sorted_ids}
        rows: dict[str, list[dict]] = {key: [] for key in images}
        for row in get_objects(data, "annotations"):
            for field, items in (("image_id", images), ("category_id", categories)):
                if str(get_field(row, field)) not in items:
                    raise LabelFormatError(
                        f"an annotation has {field} {row[field]!r}, which the file does not list"
                    )
            rows[str(row["image_id"])].append(row)
        entries = [
            ImageEntry(
                str(get_field(image, "file_name")),
                partial(_read_annotations, path, image, rows[key], categories),
                image["id"],
            )
            for key, image in images.items()
        ]
    return AnnotationSet("coco", entries, names)


def _normalize_object(item: dict) -> dict:
    item.pop("segmentation", None)  # Most of a file's memory.
    for key in ("id", "image_id", "category_id"):
        if isinstance(value := item.get(key), float) and value.is_integer():  # As pandas writes ids.
            item[key] = int(value)
    return item


def _index_by_id(data: dict, key: str) -> dict[str, dict]:
    """Index `data[key]` by id as a string, because some exporters mix 7 and "7" in one file."""
    items: dict[str, dict] = {}
    for item in get_objects(data, key):
        if not isinstance(get_field(item, "id"), LabelId):
            raise LabelFormatError(f"{item['id']!r} in {key} is not an id")
        if items.setdefault(str(item["id"]), item) != item:
            raise LabelFormatError(f"two {key} have the id {item['id']!r}")
    return items


def _read_annotations(
    path: Path, image: dict, rows: list[dict], categories: dict[str, dict]
) -> ImageAnnotations:
    with report_format_errors(f"{path}, the labels of {image['file_name']}", _REMEDY):
        boxes = []
        for row in rows:
            if not isinstance(get_field(row, "bbox"), list) or len(row["bbox"]) != 4:
                raise LabelFormatError(f"the bbox {row['bbox']!r} is not four numbers")
            x, y, width, height = map(parse_number, row["bbox"])
            area = parse_number(row.get("area") or 0)
            boxes.append(
                BoxAnnotation(
                    categories[str(row["category_id"])]["id"],
                    make_corners(x, y, x + width, y + height),
                    crowd=bool(parse_number(row.get("iscrowd") or 0)),
                    area=area if area > 0 else None,
                )
            )
        return ImageAnnotations(boxes, parse_size(image.get("width"), image.get("height")))
