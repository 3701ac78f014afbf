"""The text that we store in an `.rknn`, so that the file alone says what it is.

It is `yolo2rknn KEY`, then `field=value` words. Lists are joined by commas, the heads' anchors by semicolons,
and users' text is percent-encoded, so the whole is printable ASCII with no quote or backslash:

    yolo2rknn 80e8...ea53 name=gate target=rv1126b head=yolov3 size=416x256 color=rgb ... classes=person,car

Release 0.1.0 stored only `yolo2rknn KEY`. No threshold is stored, since a new one keeps the same file.
"""

import re
from collections.abc import Iterable
from mmap import mmap
from urllib.parse import quote_plus, unquote_plus

from converter.runtime.spec import Detector
from converter.schemas.record import Record

MAX_BYTES = 1023
"""A board reads the text into 1,024 bytes, the last of which ends the string."""
_LABEL = re.compile(rb"yolo2rknn ([0-9a-f]{64})((?: [a-z_]+=[\w%+,;.~-]*)*)")


class Label(Record):
    """What the stored text says. None is what it leaves out."""

    key: str
    name: str | None = None
    target: str | None = None
    head: str | None = None
    size_wh: tuple[int, int] | None = None
    color: str | None = None
    resize: str | None = None
    pad: int | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    strides: list[int] | None = None
    scale_xy: list[float] | None = None
    anchors: list[list[tuple[float, float]]] | None = None
    """For each head, coarsest first."""
    class_count: int | None = None
    classes: list[str] | None = None
    """The first names, if not all of the `class_count` fit."""


def write_label(name: str, target: str, key: str, detector: Detector) -> str:
    """Return the text for one build. A field that does not fit is left out, as are the last class names."""
    spec, heads = detector.input, detector.heads
    fields = {
        "target": target,
        "head": detector.head_format,
        "size": "{}x{}".format(*spec.size_wh),
        "color": spec.color,
        "resize": spec.resize,
        "pad": spec.pad,
        "mean": _format_numbers(spec.mean),
        "std": _format_numbers(spec.std),
        "strides": _format_numbers(head.stride for head in heads),
        "class_count": len(detector.classes),
    }
    if any(head.anchors_wh for head in heads):
        fields["scale_xy"] = _format_numbers(head.scale_xy for head in heads)
        fields["anchors"] = ";".join(
            _format_numbers(side for wh in head.anchors_wh for side in wh) for head in heads
        )
    fields["name"] = _encode_text(name)
    text = f"yolo2rknn {key}"
    for field, value in fields.items():
        if len(candidate := f"{text} {field}={value}") <= MAX_BYTES:
            text = candidate
    for class_index, class_name in enumerate(detector.classes):
        if (
            len(candidate := text + ("," if class_index else " classes=") + _encode_text(class_name))
            > MAX_BYTES
        ):
            break
        text = candidate
    return text


def find_label(content: bytes | mmap) -> Label | None:
    """Return the label in a file's bytes, if any. Of a corrupt one, return only the key."""
    if (match := _LABEL.search(content)) is None:
        return None
    key = match[1].decode()
    words = dict(word.split("=") for word in match[2].decode().split())
    fields: dict[str, object] = dict(words)
    for field in words.keys() & {"mean", "std", "strides", "scale_xy"}:
        fields[field] = words[field].split(",")
    if "name" in words:
        fields["name"] = unquote_plus(words["name"])
    if "size" in words:
        fields["size_wh"] = words["size"].split("x")
    if "anchors" in words:
        fields["anchors"] = [re.findall("([^,]+),([^,]+)", head) for head in words["anchors"].split(";")]
    if "classes" in words:
        fields["classes"] = [unquote_plus(name) for name in words["classes"].split(",")]
    try:
        return Label.model_validate(fields | {"key": key})
    except ValueError:
        return Label(key=key)


def _format_numbers(values: Iterable[float]) -> str:
    return ",".join(f"{value:g}" for value in values)


def _encode_text(text: str) -> str:
    return quote_plus(text, errors="backslashreplace")
