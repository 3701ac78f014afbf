"""Seeded, synthetic street scenes. `python -m demo.scenes` writes the ones that ship with the package.

The color distribution is skewed, as in real streets (blue sky, brick walls, warm clothes, cool car paint),
so a model trained on them loses accuracy with swapped channels, as real models do.
"""

import colorsys
import json
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from converter.runtime.detections import Detections

ROOT = Path(__file__).parents[1]
CLASSES = ("person", "bike", "vehicle")
WIDTH, HEIGHT = 448, 280

Color = tuple[float, ...]
Point = tuple[float, float]
DARK = (24, 24, 28)


class Split(IntEnum):
    """Separate random streams, so that no scene is in two sets."""

    TRAINING = 0
    CALIBRATION = 1
    VERIFICATION = 2
    FRESH = 3


@dataclass(frozen=True)
class Scene:
    jpeg: bytes
    labels: Detections

    def decode_rgb(self) -> np.ndarray:
        return cv2.imdecode(np.frombuffer(self.jpeg, np.uint8), cv2.IMREAD_COLOR)[..., ::-1].copy()


@dataclass(frozen=True)
class BoxPainter:
    """Draws inside one box, in fractions of its sides. Radii and line widths are fractions of its height."""

    image: np.ndarray
    xywh: tuple[float, float, float, float]
    mirrored: bool = False

    def _to_fixed_point(self, points: list[Point]) -> np.ndarray:
        """Return OpenCV's fixed-point coordinates: sixteenths of a pixel from the first pixel's center."""
        left, top, width, height = self.xywh
        exact = [(left + width * (1 - x if self.mirrored else x), top + height * y) for x, y in points]
        return np.round((np.array(exact) - 0.5) * 16).astype(np.int32)

    def _compute_thickness(self, width: float) -> int:
        return max(1, round(width * self.xywh[3]))

    def draw_polygon(self, color: Color, *points: Point) -> None:
        cv2.fillPoly(self.image, [self._to_fixed_point(list(points))], color, cv2.LINE_AA, 4)

    def draw_rectangle(self, color: Color, left: float, top: float, right: float, bottom: float) -> None:
        self.draw_polygon(color, (left, top), (right, top), (right, bottom), (left, bottom))

    def draw_line(self, color: Color, width: float, *points: Point) -> None:
        path = [self._to_fixed_point(list(points))]
        cv2.polylines(self.image, path, False, color, self._compute_thickness(width), cv2.LINE_AA, 4)

    def draw_circle(self, color: Color, center: Point, radius: float, width: float | None = None) -> None:
        center_xy, thickness = (
            self._to_fixed_point([center])[0].tolist(),
            self._compute_thickness(width) if width else cv2.FILLED,
        )
        cv2.circle(self.image, center_xy, round(radius * self.xywh[3] * 16), color, thickness, cv2.LINE_AA, 4)


def _sample_color(rng: Generator, hue: Point, saturation: Point, value: Point) -> Color:
    hsv = rng.uniform(*hue) / 360 % 1, rng.uniform(*saturation), rng.uniform(*value)
    return tuple(255 * channel for channel in colorsys.hsv_to_rgb(*hsv))


def _draw_person(painter: BoxPainter, rng: Generator) -> None:
    skin = _sample_color(rng, (18, 32), (0.25, 0.6), (0.45, 0.95))
    coat = _sample_color(rng, (-20, 50), (0.7, 1), (0.75, 1))
    trousers = _sample_color(rng, (210, 235), (0.4, 0.9), (0.12, 0.4))
    for side in (-1, 1):
        foot = 0.5 + side * rng.uniform(0.13, 0.34)
        painter.draw_line(trousers, 0.08, (0.5 + side * 0.12, 0.55), (foot, 0.95))
        painter.draw_line(coat, 0.06, (0.5 + side * 0.24, 0.25), (0.5 + side * 0.41, rng.uniform(0.42, 0.54)))
    painter.draw_polygon(coat, (0.24, 0.2), (0.76, 0.2), (0.72, 0.57), (0.28, 0.57))
    painter.draw_circle(_sample_color(rng, (15, 40), (0.3, 0.8), (0.08, 0.4)), (0.48, 0.085), 0.085)
    painter.draw_circle(skin, (0.53, 0.115), 0.072)


def _draw_bike(painter: BoxPainter, rng: Generator) -> None:
    paint = _sample_color(rng, (55, 165), (0.7, 1), (0.75, 1))
    radius = 0.19 * painter.xywh[2] / painter.xywh[3]
    axle = 0.97 - radius
    rear, front, crank, seat, stem = (0.21, axle), (0.79, axle), (0.46, axle), (0.37, 0.25), (0.7, 0.22)
    for hub in (rear, front):
        painter.draw_circle(DARK, hub, radius, 0.06)
    painter.draw_line(paint, 0.055, seat, rear, crank, seat, stem, crank)
    painter.draw_line(paint, 0.055, front, (0.67, 0.05))
    painter.draw_line(DARK, 0.05, (0.6, 0.03), (0.74, 0.03))
    painter.draw_line(DARK, 0.06, (0.29, 0.16), (0.43, 0.16))


def _draw_vehicle(painter: BoxPainter, rng: Generator) -> None:
    silver = rng.random() < 0.25
    paint = _sample_color(
        rng, (190, 240), (0, 0.1) if silver else (0.55, 1), (0.85, 1) if silver else (0.55, 1)
    )
    glass = _sample_color(rng, (190, 215), (0.2, 0.5), (0.15, 0.35))
    back, nose = rng.uniform(0.03, 0.28), rng.uniform(0.62, 0.78)
    roof = [(max(0, back - 0.14), 0.4), (back, 0), (nose, 0), (nose + 0.13, 0.38)]
    painter.draw_polygon(paint, (0, 0.84), (0, 0.42), *roof, (1, 0.5), (1, 0.84))
    painter.draw_polygon(
        glass, (back + 0.01, 0.38), (back + 0.05, 0.09), (nose - 0.02, 0.09), (nose + 0.07, 0.38)
    )
    painter.draw_line(paint, 0.04, ((back + nose) / 2, 0.07), ((back + nose) / 2, 0.4))
    painter.draw_rectangle((220, 30, 25), 0, 0.46, 0.05, 0.58)
    painter.draw_rectangle((255, 235, 160), 0.94, 0.52, 1, 0.62)
    for x in (0.21, 0.79):
        painter.draw_circle(DARK, (x, 0.81), 0.19)
        painter.draw_circle((175, 175, 180), (x, 0.81), 0.08)


_CLASS_SPECS = (  # For each class: its drawing function, and the ranges of its height and aspect ratio.
    (_draw_person, (46, 230), (0.36, 0.46)),
    (_draw_bike, (32, 140), (1.45, 1.7)),
    (_draw_vehicle, (28, 150), (1.7, 2.5)),
)


def _draw_street(painter: BoxPainter, rng: Generator, horizon: float) -> None:
    painter.draw_rectangle(_sample_color(rng, (198, 220), (0.15, 0.5), (0.8, 1)), 0, 0, 1, 1)
    left = rng.uniform(-0.1, 0)
    while left < 1:
        right, top = left + rng.uniform(0.1, 0.28), rng.uniform(-0.1, horizon - 0.12)
        painter.draw_rectangle(
            _sample_color(rng, (8, 45), (0.15, 0.55), (0.5, 0.85)), left, top, right, horizon
        )
        window = _sample_color(rng, (195, 225), (0.1, 0.4), (0.35, 0.7))
        for x in np.arange(left + 0.02, right - 0.04, 0.06):
            for y in np.arange(top + 0.04, horizon - 0.08, 0.11):
                painter.draw_rectangle(window, x, y, x + 0.03, y + 0.06)
        left = right + rng.uniform(0, 0.06)
    curb = horizon + rng.uniform(0.05, 0.14)
    painter.draw_rectangle(_sample_color(rng, (25, 50), (0.05, 0.2), (0.6, 0.78)), 0, horizon, 1, 1)
    painter.draw_rectangle(_sample_color(rng, (20, 50), (0, 0.12), (0.4, 0.58)), 0, curb, 1, 1)
    lane, tilt = rng.uniform(0.7, 0.9), rng.uniform(-0.08, 0.08)
    for x in np.arange(rng.uniform(-0.2, 0), 1, 0.22):
        painter.draw_line((225, 222, 205), 0.012, (x, lane + tilt * x), (x + 0.11, lane + tilt * (x + 0.11)))
    for _ in range(rng.integers(1, 5)):
        x, top, radius = rng.random(), horizon - rng.uniform(0.1, 0.22), rng.uniform(0.05, 0.11)
        if rng.random() < 0.6:
            painter.draw_line((85, 62, 42), 0.02, (x, top), (x, curb - 0.02))
            painter.draw_circle(_sample_color(rng, (85, 135), (0.45, 0.75), (0.3, 0.55)), (x, top), radius)
        else:
            painter.draw_line((70, 72, 78), 0.008, (x, top), (x, curb - 0.02))
            painter.draw_circle((200, 40, 35) if rng.random() < 0.5 else (30, 80, 190), (x, top), radius / 3)


def _sample_boxes(rng: Generator, horizon: float) -> Detections:
    """Return boxes with little occlusion, the farthest first. Nearer ones are larger."""
    rows: list[list[float]] = []
    object_count = rng.integers(3, 9)
    for _ in range(40):
        class_id, nearness = int(rng.integers(len(CLASSES))), rng.random()
        _, (min_height, max_height), aspects = _CLASS_SPECS[class_id]
        height = min_height * (max_height / min_height) ** nearness
        width = height * rng.uniform(*aspects)
        ground = horizon + 0.05 + (0.95 - horizon) * np.clip(nearness + rng.uniform(-0.3, 0.3), 0, 0.98)
        left, bottom = rng.uniform(0, WIDTH - width), max(ground * HEIGHT, height + 1)
        box = [left, bottom - height, left + width, bottom]
        if all(_compute_occlusion(box, other) < 0.15 for other in rows):
            rows.append([*box, 1, class_id])
        if len(rows) == object_count:
            break
    return Detections.from_rows(sorted(rows, key=lambda row: row[3]))


def _compute_occlusion(a: list[float], b: list[float]) -> float:
    """Return the fraction of the smaller box that the other covers."""
    overlap = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return overlap / min((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))


def make_scene(split: Split, index: int) -> Scene:
    """Return the scene that `split` and `index` determine."""
    rng = np.random.default_rng([split, index])
    image, horizon = np.zeros((HEIGHT, WIDTH, 3), np.uint8), rng.uniform(0.25, 0.5)
    _draw_street(BoxPainter(image, (0, 0, WIDTH, HEIGHT)), rng, horizon)
    labels = _sample_boxes(rng, horizon)
    for left, top, right, bottom, _, class_id in labels.to_rows().tolist():
        _CLASS_SPECS[int(class_id)][0](
            BoxPainter(image, (left, top, right - left, bottom - top), rng.random() < 0.5), rng
        )
    patches = (rng.uniform(0.7, 1.02) * rng.uniform(0.88, 1.08, (4, 6, 1))).repeat(3, axis=2)
    light = cv2.resize(patches.astype(np.float32), (WIDTH, HEIGHT))
    lit = cv2.multiply(cv2.GaussianBlur(image, (3, 3), 0.6), light, dtype=cv2.CV_8U)
    _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(lit, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 75])
    return Scene(jpeg.tobytes(), labels)


def make_coco_labels(scenes: dict[str, Scene]) -> dict:
    """Return the COCO labels of `scenes`, which are keyed by file name."""
    boxes = [
        {
            "image_id": image_id,
            "category_id": int(class_id) + 1,
            "bbox": [round(value, 2) for value in (left, top, right - left, bottom - top)],
            "area": round((right - left) * (bottom - top), 2),
            "iscrowd": 0,
        }
        for image_id, scene in enumerate(scenes.values(), 1)
        for left, top, right, bottom, _, class_id in scene.labels.to_rows().tolist()
    ]
    return {
        "info": {"description": "Synthetic street scenes and their generated labels, from demo/scenes.py"},
        "images": [
            {"id": i, "file_name": name, "width": WIDTH, "height": HEIGHT} for i, name in enumerate(scenes, 1)
        ],
        "categories": [{"id": i, "name": name} for i, name in enumerate(CLASSES, 1)],
        "annotations": [dict(id=i, **box) for i, box in enumerate(boxes, 1)],
    }


def write_scenes(directory: Path, split: Split, count: int) -> dict[str, Scene]:
    scenes = {f"synthetic-{split.name.lower()}-{i:03}.jpg": make_scene(split, i) for i in range(count)}
    directory.mkdir(parents=True, exist_ok=True)
    for name, scene in scenes.items():
        (directory / name).write_bytes(scene.jpeg)
    return scenes


def main() -> None:
    write_scenes(ROOT / "calibration/synthetic", Split.CALIBRATION, 64)
    scenes = write_scenes(ROOT / "demo/assets/scenes", Split.VERIFICATION, 100)
    (ROOT / "demo/assets/scenes.json").write_text(
        json.dumps(make_coco_labels(scenes)) + "\n", encoding="utf-8"
    )


if __name__ == "__main__":
    main()
