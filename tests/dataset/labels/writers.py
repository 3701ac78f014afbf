"""Images and the same labels in each format. A set is {image name: rows of corners and class number}."""

import json
from pathlib import PurePosixPath
from urllib.parse import quote
from xml.sax.saxutils import escape

from PIL import Image

from converter.dataset.images import find_images
from tests.verification.scenes import CLASSES, SIZE_WH


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def write_images(directory, names, size=SIZE_WH, **options):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", size).save(directory / name, **options)
    return find_images(directory)


def make_coco_data(images, classes=CLASSES, size=SIZE_WH):
    """Image ids start at 100; category ids are 1, 6, 11..., listed in reverse."""
    return {
        "images": [
            {"id": 100 + n, "file_name": name, "width": size[0], "height": size[1]}
            for n, name in enumerate(images)
        ],
        "categories": [{"id": 1 + 5 * n, "name": name} for n, name in enumerate(classes)][::-1],
        "annotations": [
            {"image_id": 100 + n, "category_id": 1 + 5 * int(c), "bbox": [x, y, right - x, bottom - y]}
            for n, rows in enumerate(images.values())
            for x, y, right, bottom, c in rows
        ],
    }


def write_coco(directory, images, classes=CLASSES, size=SIZE_WH):
    return write_file(directory / "labels.json", json.dumps(make_coco_data(images, classes, size), indent=1))


def write_yolo(directory, images, classes=CLASSES, size=SIZE_WH):
    width, height = size
    for name, rows in images.items():
        lines = [
            f"{c:.0f} {(x + r) / 2 / width} {(y + b) / 2 / height} {(r - x) / width} {(b - y) / height}\n"
            for x, y, r, b, c in rows
        ]
        write_file(directory / "labels" / PurePosixPath(name).with_suffix(".txt"), "".join(lines))
    return directory / "labels"


def write_voc(directory, images, classes=CLASSES, size=SIZE_WH):
    for name, rows in images.items():
        objects = "".join(
            f"<object><name>{escape(classes[int(c)])}</name><difficult>0</difficult>\n<bndbox><xmin>{x}</xmin>"
            f"<ymin>{y}</ymin><xmax>{r}</xmax><ymax>{b}</ymax></bndbox></object>\n"
            for x, y, r, b, c in rows
        )
        write_file(
            directory / "Annotations" / PurePosixPath(name).with_suffix(".xml"),
            '<?xml version="1.0" encoding="utf-8"?>\n<annotation><filename>stale.jpg</filename>\n'
            f"<size><width>{size[0]}</width><height>{size[1]}</height></size>\n{objects}</annotation>\n",
        )
    return directory / "Annotations"


def write_keras_yolo3(directory, images, classes=CLASSES, size=SIZE_WH):
    lines = [
        " ".join([f"D:\\my data\\{name}", *(",".join(f"{value:g}" for value in row) for row in rows)]) + "\n"
        for name, rows in images.items()
    ]
    return write_file(directory / "val.txt", "".join(lines))


def write_cvat(directory, images, classes=CLASSES, size=SIZE_WH):
    labels = "".join(f"<label><name>{escape(name)}</name></label>" for name in classes)
    images = "".join(
        f'<image id="{n}" name="{name}" width="{size[0]}" height="{size[1]}">\n<tag label="day"/>'
        + "".join(
            f'<box label="{classes[int(c)]}" occluded="0" xtl="{x}" ytl="{y}" xbr="{r}" ybr="{b}"/>\n'
            for x, y, r, b, c in rows
        )
        + "</image>\n"
        for n, (name, rows) in enumerate(images.items())
    )
    meta = f"<version>1.1</version><meta><job><labels>{labels}</labels></job></meta>"
    return write_file(directory / "annotations.xml", f"<annotations>\n{meta}{images}</annotations>\n")


def write_label_studio(directory, images, classes=CLASSES, size=SIZE_WH):
    def make_region(x, y, r, b, c):
        scale_x, scale_y = 100 / size[0], 100 / size[1]
        value = {"x": x * scale_x, "y": y * scale_y, "width": (r - x) * scale_x, "height": (b - y) * scale_y}
        value |= {"rotation": 0, "rectanglelabels": [classes[int(c)]]}
        return {"original_width": size[0], "original_height": size[1], "value": value}

    tasks = [
        {
            "data": {"image": f"/data/local-files/?d=photos/{quote(name)}"},
            "annotations": [{"result": [make_region(*row) for row in rows]}, {"was_cancelled": True}],
        }
        for name, rows in images.items()
    ]
    return write_file(directory / "project-1.json", json.dumps(tasks, indent=1))


def write_labelme(directory, images, classes=CLASSES, size=SIZE_WH):
    for name, rows in images.items():
        shapes = [
            {
                "label": classes[int(c)],
                "points": [[x, y], [r, b]],
                "group_id": None,
                "shape_type": "rectangle",
            }
            for x, y, r, b, c in rows
        ]
        data = {"version": "5.0.0", "shapes": shapes, "imagePath": "stale.jpg", "imageData": None}
        data |= {"imageWidth": size[0], "imageHeight": size[1]}
        write_file(
            directory / "annotations" / PurePosixPath(name).with_suffix(".json"), json.dumps(data, indent=1)
        )
    return directory / "annotations"


WRITERS = [
    write_coco,
    write_yolo,
    write_voc,
    write_keras_yolo3,
    write_cvat,
    write_label_studio,
    write_labelme,
]


def to_rows(labels):
    return {
        name: [[*box, c] for box, c in zip(b.xyxy.tolist(), b.class_ids.tolist(), strict=True)]
        for name, b in labels.boxes.items()
    }
