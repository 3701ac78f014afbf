"""yolo2rknn_model.h, which describes one model to the board's C.

Users' text goes into string literals alone: never a comment or an identifier.
"""

from collections.abc import Iterable

from converter.codegen.build import BuildSpec
from converter.runtime.spec import Detector

_PLAIN_BYTES = frozenset(range(0x20, 0x7F)) - frozenset(b'"\\?')
"""Question marks are escaped too, since two may start a trigraph."""


def render_model_header(build: BuildSpec) -> str:
    detector, spec = build.detector, build.detector.input
    outputs = [
        f"{{{_format_string_literal(name)}, {channels}, {rows}, {columns}, {build.output_order.index(name)}}}"
        for name, (channels, rows, columns) in detector.get_output_shapes().items()
    ]
    class_names = _format_multiline_array(map(_format_string_literal, detector.classes))
    class_scores = [detector.class_scores.get(name, 0) for name in detector.classes]
    channel_classes = [index for index, members in enumerate(detector.members) for _ in members]
    return f"""\
/* Written by `yolo2rknn quantize` for the .rknn beside this directory. To change it, change the config. */
#ifndef YOLO2RKNN_MODEL_H
#define YOLO2RKNN_MODEL_H

#include "yolo2rknn.h"

#define Y2R_RUNTIME_GENERATION {build.target.toolkit_generation}
#define Y2R_INPUT_WIDTH {spec.size_wh[0]}
#define Y2R_INPUT_HEIGHT {spec.size_wh[1]}
#define Y2R_INPUT_CHANNELS {spec.channels}
#define Y2R_HEAD_COUNT {len(detector.heads)}
#define Y2R_OUTPUT_COUNT {len(outputs)}
#define Y2R_CLASS_COUNT {len(detector.classes)}
#define Y2R_MAX_BOXES {detector.max_boxes}
#define Y2R_CAPACITY (Y2R_MAX_BOXES + Y2R_SPARE_BOXES) /* The recommended capacity for y2r_detect. */

{_render_heads(detector)}
/* Name, channels, rows, columns, and index in the runtime. */
static const y2r_output y2r_model_outputs[Y2R_OUTPUT_COUNT] = {_format_multiline_array(outputs)};

static const char *const y2r_model_classes[Y2R_CLASS_COUNT] = {class_names};

static const double y2r_model_class_scores[Y2R_CLASS_COUNT] = {_format_inline_array(class_scores)};
static const int y2r_model_channel_classes[] = {_format_inline_array(channel_classes)};

static const y2r_model Y2R_MODEL = {{
    {_format_string_literal(build.name)},
    {_format_string_literal(build.target.name)},
    Y2R_INPUT_WIDTH, Y2R_INPUT_HEIGHT,
    Y2R_{spec.color.upper()},
    Y2R_{spec.resize.upper()},
    {spec.pad}, /* pad */
    Y2R_HEAD_COUNT, y2r_model_heads,
    Y2R_CLASS_COUNT, y2r_model_classes,
    {detector.score!r}, /* score */
    {detector.iou!r}, /* iou */
    Y2R_MAX_BOXES,
    {int(detector.objectness_only)}, /* objectness_only */
    y2r_model_class_scores,
    {build.score_floor!r}, /* score_floor */
    {_format_string_literal(build.key)},
    Y2R_{detector.head_format.upper()},
    {len(channel_classes)}, y2r_model_channel_classes,
    Y2R_OUTPUT_COUNT, y2r_model_outputs,
}};

#endif
"""


def _render_heads(detector: Detector) -> str:
    """Return the C definitions of the heads and their anchors."""
    anchors, heads, first_output = "", [], 0
    for index, head in enumerate(detector.heads):
        array = f"y2r_model_anchors_{index}" if head.anchors_wh else "NULL"
        if sides := [side for anchor in head.anchors_wh for side in anchor]:
            anchors += f"static const double {array}[] = {_format_inline_array(sides)};\n"
        anchor_count = len(head.anchors_wh) or 1
        heads.append(f"{{{head.stride}, {head.scale_xy!r}, {anchor_count}, {array}, {first_output}}}")
        first_output += len(head.outputs)
    return f"""{anchors}\
/* Stride, scale_xy, anchors, and first output. */
static const y2r_head y2r_model_heads[Y2R_HEAD_COUNT] = {_format_multiline_array(heads)};
"""


def _format_string_literal(text: str) -> str:
    """Return a C string literal of the UTF-8 bytes of `text`."""
    characters = (chr(byte) if byte in _PLAIN_BYTES else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(characters)}"'


def _format_inline_array(numbers: Iterable[float]) -> str:
    return "{" + ", ".join(map(str, numbers)) + "}"


def _format_multiline_array(items: Iterable[str]) -> str:
    return "{\n" + "".join(f"    {item},\n" for item in items) + "}"
