"""Read a model of any format."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.frontends.class_weights import find_constant_class_score
from converter.frontends.decode.read import ModelDecode, read_decode
from converter.frontends.files import find_darknet_cfg, find_openvino_weights, list_model_files, locate_model
from converter.frontends.head_layouts import list_layout_candidates
from converter.frontends.source import SourceModel
from converter.graph.node import Node, ShapeError, list_nodes
from converter.schemas.conversion import ModelFacts


def read_model(
    path: Path,
    architecture: Path | str | None,
    activations: Mapping[str, str],
    scratch: Path,
    size_wh: tuple[int, int] | None = None,
) -> tuple[SourceModel, ModelFacts, list[int]]:
    """Return the model cut at its heads, its facts, and the canonical order of `SourceModel.heads`.

    The decode of a file with a dynamic input size is read at `size_wh`.
    """
    list_model_files(path, architecture)
    try:
        source = _read_source(path, architecture, activations, scratch)
    except ShapeError as error:
        raise InputError(
            t"The layers of {path} do not fit together: {error}.",
            "Check that the weights and the architecture belong to the same network.",
            ErrorCode.WEIGHTS_MISMATCH,
        ) from error
    candidates = list_layout_candidates(
        source.heads, source.postprocessing.operators if source.postprocessing else ()
    )
    decode = ModelDecode([head_candidates[0] for head_candidates in candidates])
    if source.postprocessing is not None:
        stride = candidates[0][0].stride
        usable = size_wh if size_wh and not (size_wh[0] % stride or size_wh[1] % stride) else None
        decode = read_decode(source.postprocessing, candidates, source.size_wh or usable)
    order = [output_index for head in decode.heads for output_index in head.outputs]
    return source, _collect_facts(source, decode, order), order


def _collect_facts(source: SourceModel, decode: ModelDecode, order: list[int]) -> ModelFacts:
    first = decode.heads[0]
    if not first.head_format.uses_anchors:
        decode = replace(decode, head_format=first.head_format.name, class_count=first.class_count)
    class_count = decode.class_count or source.class_count
    divisor, notes = _detect_preprocessing(source.heads)
    return ModelFacts(
        format=source.format,
        strides=[head.stride for head in decode.heads],
        channels=[
            sum(source.heads[output_index].channels for output_index in head.outputs) for head in decode.heads
        ],
        head=decode.head_format or source.head,
        size_wh=source.size_wh,
        input_channels=list_nodes(source.heads)[0].channels,
        input_divisor=divisor,
        anchors=decode.anchors or source.anchors,
        masks=decode.masks or (source.masks and [source.masks[index] for index in order]),
        scale_xy=decode.scale_xy or (source.scale_xy and [source.scale_xy[index] for index in order]),
        decode_read=decode.is_complete,
        objectness_only=decode.objectness_only,
        constant_class_score=find_constant_class_score(source.heads, decode.heads),
        class_count=class_count,
        classes=source.classes if class_count in (None, len(source.classes or ())) else None,
        resize=source.resize,
        nms_kind=source.nms_kind,
        rebuilt=source.rebuilt,
        notes=source.notes + decode.notes + notes,
    )


def _read_source(
    path: Path, architecture: Path | str | None, activations: Mapping[str, str], scratch: Path
) -> SourceModel:
    kind, path = locate_model(path)
    if kind in ("keras", "checkpoint"):
        from converter.frontends.keras.read import read_keras

        return read_keras(path, kind == "checkpoint", architecture, activations, scratch)
    if kind == "darknet":
        from converter.frontends.darknet import read_darknet

        return read_darknet(path, find_darknet_cfg(path, architecture))
    if kind == "openvino":
        from converter.frontends.openvino_ir import read_openvino

        return read_openvino(path, find_openvino_weights(path))
    if kind == "onnx":
        from converter.frontends.onnx_file import read_onnx

        return read_onnx(path)
    from converter.frontends.tensorflow_file import read_tensorflow, read_tflite

    return read_tflite(path, scratch) if kind == "tflite" else read_tensorflow(path, scratch)


def _detect_preprocessing(heads: list[Node]) -> tuple[float | None, list[str]]:
    """Return the divisor that the graph applies to its input, and notes on its preprocessing."""
    notes = []
    scale = 1.0
    for node in list_nodes(heads)[1:]:
        if node.op == "Conv":
            break
        if node.op == "Affine":
            scale *= float(abs(node.inputs[1]).mean())
        if node.op == "Select" and node.attrs["indices"] == [2, 1, 0]:
            notes.append("The graph swaps red and blue itself; input.color is the order that goes into it.")
    if not 0 < scale < 0.1:
        return None, notes
    notes.append(f"The graph divides its input by {1 / scale:.4g} itself, so input.std is probably 1.")
    return 1 / scale, notes
