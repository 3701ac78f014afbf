"""Merge a model file's facts with its config, and validate the result against the model's heads."""

import difflib
import math
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import chain

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.config import Config, Input
from converter.runtime.heads import get_head_format, list_head_formats
from converter.runtime.heads.base import HeadFormat
from converter.runtime.spec import Detector, Head, Preprocessing
from converter.schemas.conversion import ModelFacts

_VARIANTS = {
    4: "a Gaussian YOLO head, with four variances per box",
    10: "the head of a model with five landmarks, such as YOLOv5-face",
}
"""Unsupported variants of anchored heads, by the number of channels that they add per anchor."""
_RELATIVE_TOLERANCE = 0.01
"""A config value equals the graph's within this relative tolerance."""


def describe_detector(config: Config, facts: ModelFacts) -> Detector:
    """Build the detector's spec. The config overrides the file, unless the graph contradicts it."""
    head_format, post = _resolve_head_format(config, facts), config.postprocess
    source_classes = config.classes or facts.classes
    if source_classes is None:
        raise InputError(
            "Neither the model file nor the config gives the class names.",
            "Add classes: a list of all the names in training order, or a file with one name per line.",
            ErrorCode.CONFIG_MISMATCH,
        )
    members = _resolve_class_members(config, source_classes)
    classes = list(config.keep_classes or source_classes)
    for name in post.class_scores:
        _require_known_class(name, classes, "postprocess.class_scores", "the kept classes")
    for name in config.verify.required_classes:
        _require_known_class(name, classes, "verify.required_classes", "the kept classes")
    if post.objectness_only and not (len(source_classes) == 1 and head_format.has_objectness):
        actual = (
            f"{len(source_classes)} classes" if head_format.has_objectness else f"{head_format.name} heads"
        )
        raise InputError(
            t"postprocess.objectness_only is for one-class models with an objectness channel, and this has "
            t"{actual}.",
            "Remove that key.",
            ErrorCode.CONFIG_MISMATCH,
        )
    if facts.objectness_only and post.objectness_only is False:
        raise InputError(
            "The config says postprocess.objectness_only: false, but the decode in the model file ignores "
            "the class channel.",
            "Remove that key.",
            ErrorCode.CONFIG_MISMATCH,
        )
    return Detector(
        head_format=head_format.name,
        input=_resolve_preprocessing(config, facts, head_format),
        heads=_build_heads(config, facts, head_format, len(source_classes), sum(map(len, members))),
        classes=classes,
        source_classes=source_classes,
        members=members,
        objectness_only=facts.objectness_only or bool(post.objectness_only),
        **post.model_dump(exclude={"scale_xy", "objectness_only"}),
    )


def _resolve_head_format(config: Config, facts: ModelFacts) -> HeadFormat:
    if config.head and facts.head and config.head != facts.head:
        raise InputError(
            t"The config says head: {config.head}, but the model file's heads are those of {facts.head}.",
            f"Leave head out, or set head: {facts.head}",
            ErrorCode.CONFIG_MISMATCH,
        )
    head_format = get_head_format(config.head or facts.head or "yolov3")
    if not (head_format.uses_anchors or facts.head):
        choices = " or ".join(other.name for other in list_head_formats() if other.uses_anchors)
        raise InputError(
            t"The config says head: {head_format.name}, but the model has one output at each stride.",
            f"Leave head out, or set it to {choices}.",
            ErrorCode.CONFIG_MISMATCH,
        )
    return head_format


def _resolve_preprocessing(config: Config, facts: ModelFacts, head_format: HeadFormat) -> Preprocessing:
    resolved = Input.model_validate(head_format.training_input | config.input.model_dump(exclude_none=True))
    settings = resolved.model_dump(exclude={"width", "height"})
    if facts.input_channels == 1:
        mean, std = settings["mean"], settings["std"]
        if len(set(mean)) > 1 or len(set(std)) > 1:
            raise InputError(
                "The model takes one channel, but input.mean or input.std has three different numbers.",
                "Give one number for each.",
                ErrorCode.CONFIG_MISMATCH,
            )
        settings |= {"color": "gray", "mean": mean[:1], "std": std[:1]}
    return Preprocessing(size_wh=_resolve_input_size(config, facts), **settings)


def _resolve_input_size(config: Config, facts: ModelFacts) -> tuple[int, int]:
    size = config.input.size_wh or facts.size_wh
    if size is None:
        raise InputError(
            "The model file has a dynamic input size, and the config gives none.",
            "Add the size that it was trained at, as input.width and input.height, such as 416 for both.",
            ErrorCode.CONFIG_MISMATCH,
        )
    stride = max(facts.strides)
    for key, side in zip(("width", "height"), size, strict=True):
        if side % stride:
            below = side // stride * stride
            raise InputError(
                t"input.{key} is {side}, which is no multiple of the model's stride, {stride}.",
                f"Use {below} or {below + stride}." if below else f"Use {stride} or more.",
                ErrorCode.CONFIG_MISMATCH,
            )
    return size


def _build_heads(
    config: Config, facts: ModelFacts, head_format: HeadFormat, class_count: int, output_class_count: int
) -> list[Head]:
    count = len(facts.strides)
    if head_format.uses_anchors:
        anchors = _resolve_anchors(config, facts)
    elif config.anchors or config.masks or config.postprocess.scale_xy:
        raise InputError(
            t"The model has {head_format.name} heads, which use no anchors.",
            "Leave anchors, masks and postprocess.scale_xy out.",
            ErrorCode.CONFIG_MISMATCH,
        )
    else:
        anchors = [[]] * count
    for stride, channels, head_anchors in zip(facts.strides, facts.channels, anchors, strict=True):
        anchor_count = len(head_anchors)
        inferred_class_count = head_format.infer_class_count(channels, anchor_count)
        if (
            head_anchors
            and inferred_class_count
            and facts.class_count != inferred_class_count
            and (variant := _VARIANTS.get(inferred_class_count - class_count))
        ):
            raise InputError(
                t"The head at stride {stride} has {channels} channels, which for {anchor_count} anchors and "
                t"{class_count} classes is {variant}. That cannot be converted.",
                f"Use plain YOLO heads. If the model has them, list its {inferred_class_count} classes.",
                ErrorCode.UNSUPPORTED_HEAD,
            )
        if inferred_class_count != class_count:
            expected_channels = sum(head_format.get_layout(anchor_count, class_count).values())
            with_anchors = f"{anchor_count} anchors and " if head_anchors else ""
            raise InputError(
                t"The head at stride {stride} has {channels} channels, but {with_anchors}"
                t"{class_count} classes need {expected_channels}.",
                (f"With {anchor_count} anchors it" if head_anchors else "It")
                + f" has {inferred_class_count} classes: list them all in classes "
                "(keep_classes drops the ones that you do not need)."
                if inferred_class_count
                else "Check the number of anchors in each mask, and the class list.",
                ErrorCode.CONFIG_MISMATCH,
            )
    scales = config.postprocess.scale_xy or facts.scale_xy or [head_format.scale_xy]
    if len(scales) not in (1, count):
        raise InputError(
            t"postprocess.scale_xy has {len(scales)} numbers, but the model has {count} heads.",
            "Give one number, or one for each head.",
            ErrorCode.CONFIG_MISMATCH,
        )
    scales = scales * (count // len(scales))
    if facts.decode_read and facts.scale_xy and not _is_close(scales, facts.scale_xy):
        raise _create_mismatch_error(
            "postprocess.scale_xy is", scales, facts.scale_xy, "postprocess.scale_xy"
        )
    return [
        head_format.make_head(index, stride, output_class_count, anchors[index], scales[index])
        for index, stride in enumerate(facts.strides)
    ]


def _resolve_anchors(config: Config, facts: ModelFacts) -> list[list[tuple[float, float]]]:
    """Return the anchors of each head."""
    count = len(facts.strides)
    anchors, masks = config.anchors or facts.anchors, config.masks or facts.masks
    graph_anchors = []
    if facts.decode_read and facts.anchors and facts.masks:
        graph_anchors = [[facts.anchors[index] for index in mask] for mask in facts.masks]
    if graph_anchors and config.anchors and not config.masks:
        # The config may list the anchors in a different order.
        masks = [
            [_find_nearest_anchor(config.anchors, anchor) for anchor in head_anchors]
            for head_anchors in graph_anchors
        ]
    if anchors is None or masks is None:
        key = "anchors" if anchors is None else "masks"
        raise InputError(
            t"Neither the model file nor the config gives the {key}.",
            f"Add {key} as used in training. `yolo2rknn init MODEL --anchors FILE --images "
            "IMAGES` writes both.",
            ErrorCode.CONFIG_MISMATCH,
        )
    if len(masks) != count:
        raise InputError(
            t"masks has {len(masks)} entries, but the model has {count} heads (strides {facts.strides}).",
            "Give one list of anchor numbers for each head, coarsest first.",
            ErrorCode.CONFIG_MISMATCH,
        )
    if (highest := max(map(max, masks))) >= len(anchors):
        raise InputError(
            t"masks uses anchor {highest}, but there are only {len(anchors)} anchors, numbered from 0.",
            "Give all the anchors used in training, or correct the masks.",
            ErrorCode.CONFIG_MISMATCH,
        )
    if max(map(max, anchors)) <= 1:
        raise InputError(
            "The anchors are fractions, but must be pixels.",
            "Multiply them by the input size; yolov3-tf2 stores them divided by 416.",
            ErrorCode.CONFIG_INVALID,
        )
    chosen = [[anchors[index] for index in mask] for mask in masks]
    for stride, config_values, model_values in zip(facts.strides, chosen, graph_anchors, strict=False):
        if not _is_close([*chain(*config_values)], [*chain(*model_values)], rounding=0.5):
            raise _create_mismatch_error(
                f"anchors at stride {stride} are", config_values, model_values, "anchors and masks"
            )
    return chosen


def _find_nearest_anchor(anchors: list[tuple[float, float]], target: tuple[float, float]) -> int:
    return min(range(len(anchors)), key=lambda index: math.dist(anchors[index], target))


def _is_close(config_values: Sequence[float], model_values: Sequence[float], rounding: float = 0) -> bool:
    pairs = zip(config_values, model_values, strict=False)
    return len(config_values) == len(model_values) and all(
        math.isclose(*pair, rel_tol=_RELATIVE_TOLERANCE, abs_tol=rounding) for pair in pairs
    )


def _create_mismatch_error(
    subject: str, config_values: object, model_values: object, keys: str
) -> InputError:
    return InputError(
        t"The config's {subject} {config_values}, but the model's decode uses {model_values}.",
        f"Leave {keys} out, and the model's are used.",
        ErrorCode.CONFIG_MISMATCH,
    )


def _resolve_class_members(config: Config, classes: list[str]) -> list[list[int]]:
    if config.keep_classes is None:
        return [[index] for index in range(len(classes))]
    counts = Counter(classes)
    for name, occurrence_count in Counter(chain(*config.keep_classes.values())).items():
        _require_known_class(name, counts, "keep_classes", "classes")
        if occurrence_count > 1 or counts[name] > 1:
            raise InputError(
                t"{name!r} is listed twice in {'keep_classes' if occurrence_count > 1 else 'classes'}.",
                "Give each kept class a unique name, and list it once.",
                ErrorCode.CONFIG_MISMATCH,
            )
    return [[classes.index(name) for name in names] for names in config.keep_classes.values()]


def _require_known_class(name: str, known: Collection[str], key: str, list_name: str) -> None:
    if name not in known:
        suggestions = difflib.get_close_matches(name, known, n=1)
        raise InputError(
            t"{key} names {name!r}, which is not in {list_name}.",
            f"Did you mean {suggestions[0]!r}?" if suggestions else f"Use names from {list_name}.",
            ErrorCode.CONFIG_MISMATCH,
        )
