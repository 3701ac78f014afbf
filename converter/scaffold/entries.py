"""The entries of a config that follow from the model file and the options, without running the model."""

import math

from converter.config import FILL_IN
from converter.diagnosis.sizes import Size, format_size
from converter.runtime.heads.base import MIN_TRAINED_CLASS_SCORE, HeadFormat
from converter.scaffold.draft import Draft, DraftEntry
from converter.scaffold.layout import AnchorSizes, HeadLayout
from converter.schemas.conversion import ModelFacts
from converter.targets import TARGETS

MEASURE_HINT = "`init --images` measures it."
MASKS_COMMENT = "Each head's anchors, coarsest head first."

_UNCHECKED = "not checked against the model"
_STOCK_ANCHORS: dict[int, AnchorSizes] = {
    6: [(10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319)],
    9: [(10, 13), (16, 30), (33, 23), (30, 61), (62, 45), (59, 119), (116, 90), (156, 198), (373, 326)],
}


def create_target_entry(chips: list[str]) -> DraftEntry:
    if chips:
        return DraftEntry(chips)
    return DraftEntry(
        FILL_IN,
        f"A list of your boards' chips, from: {', '.join(TARGETS)}. rv1126 and rv1126b are different chips, "
        "and a file for one does not load on the other.",
    )


def create_head_entry(facts: ModelFacts, head_format: HeadFormat) -> DraftEntry:
    if facts.head:
        return DraftEntry(facts.head, "From the model file.")
    return DraftEntry(
        head_format.name,
        f"The default, {_UNCHECKED}. YOLOv5, YOLOv7 and Ultralytics' YOLOv3 have heads of the same shape, "
        f"and need yolov5. {MEASURE_HINT}",
    )


def create_size_entries(
    facts: ModelFacts, model_wh: Size, option_wh: Size | None, fitted_wh: Size | None
) -> Draft:
    """`option_wh` is the value of --size, and `fitted_wh` a size with the aspect ratio of the images."""
    if option_wh:
        comment = "From --size."
    elif fitted_wh:
        saving = 1 - math.prod(fitted_wh) / math.prod(model_wh)
        comment = (
            f"{format_size(fitted_wh)} fits the shape of your images: objects are as large as at "
            f"{format_size(model_wh)}, and the NPU has {saving:.0%} fewer pixels to process."
        )
    elif facts.size_wh:
        comment = "The size in the model file."
    else:
        comment = (
            f"The file leaves the size open, so this is the usual one. Any multiple of {max(facts.strides)} "
            "works; the size used in training is usually the most accurate."
        )
    width, height = option_wh or fitted_wh or model_wh
    return {
        "input.width": DraftEntry(width, f"{comment} `sweep` compares sizes."),
        "input.height": DraftEntry(height),
    }


def create_preprocessing_entries(facts: ModelFacts, head_format: HeadFormat, is_yolov3_tf2: bool) -> Draft:
    """Return the `input` keys other than the size."""
    defaults, origin = head_format.training_input, f"As {head_format.name} is usually trained, {_UNCHECKED}."
    entries = {
        "input.color": DraftEntry(defaults["color"], f"{origin} {MEASURE_HINT}"),
        "input.mean": DraftEntry(0, f"(pixel - mean) / std. {origin} {MEASURE_HINT}"),
        "input.std": DraftEntry(defaults["std"]),
        "input.resize": DraftEntry(defaults["resize"], f"{origin} Use stretch if training did."),
        "input.pad": DraftEntry(defaults["pad"]),
    }
    if facts.resize:
        entries["input.resize"] = DraftEntry(facts.resize, "As the model file says that it was trained.")
    elif is_yolov3_tf2:
        comment = "Taken for a model of yolov3-tf2, which stretches. Most others need letterbox."
        entries["input.resize"] = DraftEntry("stretch", comment)
    if facts.format.startswith("OpenVINO"):
        comment = f"An IR often has the color swap folded in. {MEASURE_HINT}"
        entries["input.color"] = DraftEntry(FILL_IN, comment, "bgr")
        entries["input.std"] = DraftEntry(FILL_IN, "An IR often has the division by 255 folded in.", 1)
    elif facts.input_divisor:
        entries["input.std"] = DraftEntry(FILL_IN, "The graph scales its input itself.", 1)
    if facts.input_channels == 1:
        entries["input.color"] = DraftEntry(None, "The model takes one channel, so images are turned gray.")
    return entries


def create_anchor_entries(
    facts: ModelFacts, layout: HeadLayout, anchors: AnchorSizes | None, origin: str
) -> Draft:
    """Return `anchors` and `masks`. `origin` is the comment of `anchors`."""
    if not layout.head_format.uses_anchors:
        return {}
    stock = _STOCK_ANCHORS.get(count := layout.anchor_count)
    anchors_entry = DraftEntry(anchors, origin)
    if anchors is None:
        comment = f"The {count} [width, height] pairs used in training, in pixels, or their file."
        comment += " These are the stock ones, which many models keep." if stock else ""
        anchors_entry = DraftEntry(FILL_IN, comment, stock)

    comment, masks = MASKS_COMMENT, layout.masks
    if masks == [[3, 4, 5], [0, 1, 2]]:
        comment += " The second is 1,2,3 in stock YOLOv3-tiny and keras-yolo3 weights; else mostly 0,1,2."
        if not facts.masks and anchors in (None, stock):
            masks = [[3, 4, 5], [1, 2, 3]]
    if facts.decode_read:
        masks_entry = DraftEntry(masks, "From the model file's own decode.")
    elif facts.masks:
        masks_entry = DraftEntry(masks, f"{comment} From the model file, not checked. {MEASURE_HINT}")
    else:
        hint = MEASURE_HINT if anchors else "`init --images --anchors` measures it."
        masks_entry = DraftEntry(FILL_IN, f"{comment} Weights do not record them. {hint}", masks)
    return {"anchors": anchors_entry, "masks": masks_entry}


def create_class_entry(facts: ModelFacts, layout: HeadLayout, file: str | None) -> DraftEntry:
    if file:
        return DraftEntry(file)
    if facts.classes:
        return DraftEntry(facts.classes, "From the model file.")
    return DraftEntry(
        FILL_IN, f"The {layout.class_count} class names in the order of training: a list, or a file of lines."
    )


def create_keep_entry(members_by_class: dict[str, list[str]]) -> DraftEntry:
    merges = any(members != [name] for name, members in members_by_class.items())
    return DraftEntry(members_by_class if merges else list(members_by_class) or None)


def create_calibration_entry(images: str | None) -> DraftEntry:
    comment = "`quantize` needs calibration.images: a video, or a directory of about 100 typical images."
    return DraftEntry(images, "" if images else comment)


def create_postprocess_entries(facts: ModelFacts, layout: HeadLayout, is_yolov3_tf2: bool) -> Draft:
    entries = {}
    if facts.nms_kind:
        comment = f"The model file asks for nms_kind={facts.nms_kind}. Here NMS is plain, by IoU."
        entries["postprocess.iou"] = DraftEntry(None, comment)
    if layout.class_count == 1 and layout.head_format.uses_anchors and layout.head_format.has_objectness:
        entries["postprocess.objectness_only"] = _create_objectness_entry(facts, is_yolov3_tf2)
    return entries


def _create_objectness_entry(facts: ModelFacts, is_yolov3_tf2: bool) -> DraftEntry:
    if facts.objectness_only:
        return DraftEntry(True, "From the model file's own decode.")
    if (score := facts.constant_class_score) is not None and score < MIN_TRAINED_CLASS_SCORE:
        return DraftEntry(True, f"The class channel is untrained: its weights give a constant {score:.2f}.")
    comment = "YOLOv7, yolov3-tf2 and keras-YOLOv3-model-set score one class by objectness alone"
    if is_yolov3_tf2:
        return DraftEntry(True, f"{comment}.")
    return DraftEntry(False, f"{comment}, and need true. {MEASURE_HINT}")
