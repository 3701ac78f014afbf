"""Read decode settings from the loss or decode layers after a Keras model's heads."""

from typing import Any

import numpy as np

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.frontends.keras.functions import parse_stored_function
from converter.frontends.keras.topology import LayerCall, unwrap_value
from converter.frontends.keras.trace import KerasNetwork
from converter.frontends.source import to_anchor_pairs

# All of these are keras-YOLOv3-model-set's. Lists run over the heads, coarsest first.
_GRID_SENSE = {2: [1.05, 1.05], 3: [1.05, 1.1, 1.2]}
"""The scale_xy that `elim_grid_sense` stands for, by the number of heads."""
_YOLOV5_SCALES = {2: [1.05, 1.05], 3: [2.0, 2.0, 2.0]}
_YOLOV5_FUNCTIONS = {"yolo5_loss", "yolo5_postprocess", "batched_yolo5_postprocess"}
_YOLOV5_LAYERS = {"focus_slice1", "predict_conv_1"}
"""Layer names that its YOLOv5 keeps when it is saved without the loss."""
_YOLOV2_FUNCTIONS = {"yolo2_loss", "yolo2_postprocess", "batched_yolo2_postprocess"}


def read_training_settings(network: KerasNetwork) -> dict[str, Any]:
    """Return the fields of `SourceModel` that the layers state. No layer stores the masks."""
    settings = _read_anchor_settings(network)
    functions = set(map(_get_function_name, network.calls))
    if functions & _YOLOV5_FUNCTIONS or {call.path[-1] for call in network.required_calls} >= _YOLOV5_LAYERS:
        settings |= {"head": "yolov5", "scale_xy": _YOLOV5_SCALES.get(len(network.heads))}
    return settings


def check_no_class_softmax(network: KerasNetwork) -> None:
    """Raise InputError for a softmax after the heads. Requires one output per stride."""
    needed = set(network.required_calls)
    for call in network.calls:
        name = _get_function_name(call)
        is_softmax = "softmax" in (
            call.class_name.lower(),
            call.config.get("activation"),
            name.rpartition(".")[2],
        )
        if call not in needed and (is_softmax or name in _YOLOV2_FUNCTIONS):
            raise InputError(
                t"The layer {call.path[-1]!r} takes a softmax over the classes, as YOLOv2 does.",
                "Give a model that scores each class with a sigmoid: YOLOv3 or later.",
                ErrorCode.UNSUPPORTED_HEAD,
            )


def _get_function_name(call: LayerCall) -> str:
    return parse_stored_function(call.config["function"]).name if "function" in call.config else ""


def _read_anchor_settings(network: KerasNetwork) -> dict[str, Any]:
    count = len(network.heads)
    for call in network.calls:
        settings = unwrap_value(call.config.get("arguments") or call.config)
        anchors = settings.get("anchors") if isinstance(settings, dict) else None
        if not isinstance(anchors, list):
            continue
        numbers = np.ravel(np.array(anchors, dtype=object)).tolist()
        # A layer that decodes one head holds only that head's anchors.
        if len(call.parents) < count or len(numbers) % 2:
            continue
        if numbers and all(isinstance(number, int | float) for number in numbers) and max(numbers) > 1:
            classes = settings.get("num_classes")
            return {
                "anchors": to_anchor_pairs(numbers),
                "class_count": classes if isinstance(classes, int) else None,
                "scale_xy": _GRID_SENSE.get(count) if settings.get("elim_grid_sense") else None,
            }
    return {}
