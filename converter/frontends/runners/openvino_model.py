"""The reference for OpenVINO IR: OpenVINO's CPU plug-in, up to the heads and in single precision."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from converter.common.error_codes import ErrorCode
from converter.common.errors import ToolError
from converter.frontends.errors import translate_parse_errors
from converter.frontends.image_input import from_nchw, to_nchw


def import_openvino() -> Any:
    """Import OpenVINO with its conversion tool and telemetry blocked, since they send data on import."""
    sys.modules.update(dict.fromkeys(("openvino_telemetry", "openvino.tools.ovc")))  # type: ignore[arg-type]
    try:
        import openvino  # noqa: TID251
    except ImportError as error:
        raise ToolError(
            "OpenVINO is not installed, and an IR model is checked against it.",
            "Install the extra: pip install 'yolo2rknn[openvino]'",
            ErrorCode.LIBRARY_MISSING,
        ) from error
    return openvino


def validate_model(xml: Path, weights: Path) -> None:
    """Raise InputError if OpenVINO cannot read the model."""
    core = import_openvino().Core()
    with translate_parse_errors(xml, "OpenVINO IR", RuntimeError):
        core.read_model(xml, weights)


def run(
    images: np.ndarray, xml: Path, weights: Path, layouts: Mapping[str, Sequence[int]]
) -> tuple[str, list[np.ndarray]]:
    ov = import_openvino()
    core = ov.Core()
    ops = {op.get_friendly_name(): op for op in core.read_model(xml, weights).get_ordered_ops()}
    source, *heads = layouts
    model = ov.Model([ops[name].output(0) for name in heads], [ops[source]])
    for op in model.get_ordered_ops():
        if op.get_type_name() == "Constant" and op.get_element_type() == ov.Type.f16:
            op.output(0).replace(ov.op.Constant(op.get_data().astype(np.float32)).output(0))
    pixels = from_nchw(images, layouts[source])
    ops[source].set_element_type(ov.Type.f32)
    ops[source].set_partial_shape(ov.PartialShape(list(pixels.shape)))
    model.validate_nodes_and_infer_types()
    outputs = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(pixels).to_tuple()
    return f"OpenVINO {ov.__version__.partition('-')[0]}", to_nchw(outputs, layouts)
