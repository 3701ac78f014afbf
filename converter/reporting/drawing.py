"""Boxes drawn on an image."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from converter.common.text import escape_unprintable
from converter.runtime.detections import Detections


def draw_detections(rgb: np.ndarray, detections: Detections, classes: list[str]) -> Image.Image:
    image = Image.fromarray(rgb)
    pen = ImageDraw.Draw(image)
    line = max(1, round(max(image.size) / 400))
    font = ImageFont.load_default(7 + 4 * line)
    for *box, score, class_id in reversed(detections.to_rows().tolist()):
        color = f"hsl({int(class_id * 137.5) % 360}, 90%, 60%)"
        text = f"{escape_unprintable(classes[int(class_id)])} {score:.2f}"
        corner = (box[0] + line, max(0, box[1] - 8 - 4 * line))
        pen.rectangle(box, outline=color, width=line)
        pen.rectangle(pen.textbbox(corner, text, font), fill=color)
        pen.text(corner, text, "black", font)
    return image
