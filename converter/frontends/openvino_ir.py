"""OpenVINO IR, versions 10 and 11. Only the reference run needs OpenVINO itself."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.frontends.decode.postprocessing import PostprocessingSubgraph
from converter.frontends.errors import (
    create_corrupt_model_error,
    create_quantized_model_error,
    translate_parse_errors,
)
from converter.frontends.metadata import load_metadata_yaml, read_metadata
from converter.frontends.openvino_layers import TYPES, OpenVinoLayer, translate_layer
from converter.frontends.reference import Reference, start_runner
from converter.frontends.source import SourceModel, merge_anchors
from converter.frontends.source_graph import SourceGraph
from converter.graph.heads import create_unsupported_head_error
from converter.graph.topology import sort_topologically

_PIXELS_NOTE = (
    "Open Model Zoo's IR files take BGR pixels from 0 to 255 (input.color: bgr, input.std: 1), "
    "even where nothing in the graph shows it."
)


def read_openvino(xml: Path, weights: Path) -> SourceModel:
    with translate_parse_errors(xml, "OpenVINO IR", ElementTree.ParseError, DefusedXmlException, LookupError):
        root = ElementTree.parse(xml).getroot()
    if root is None or root.tag != "net":
        raise create_corrupt_model_error(xml, "OpenVINO IR", "it does not start with <net>")
    try:
        return _read_network(root, xml, weights)
    except LookupError, TypeError, ValueError:
        # The file is at fault only if OpenVINO's own reader rejects it. Otherwise this is a bug.
        with (
            tempfile.TemporaryDirectory(prefix="yolo2rknn-") as scratch,
            start_runner("openvino_model", Path(scratch)) as worker,
        ):
            worker.call("validate_model", xml, weights)
        raise


def _read_network(root: Any, xml: Path, weights: Path) -> SourceModel:
    if root.get("version") not in ("10", "11"):
        raise InputError(
            t"{xml} is OpenVINO IR version {root.get('version')}; only 10 and 11 can be read.",
            "Convert the model again with OpenVINO 2020 or later, or give the model that it was made from.",
            ErrorCode.MODEL_FORMAT,
        )
    layers = list(_iter_layers(root))
    if any(layer.kind == "FakeQuantize" for layer in layers):
        raise create_quantized_model_error("FakeQuantize layers")
    metadata = read_metadata(load_metadata_yaml(xml.parent))
    data = np.fromfile(weights, np.uint8)
    graph = SourceGraph()
    for layer in layers:
        if layer.kind == "Parameter":
            graph.inputs[layer.outputs[0]] = [side if side > 0 else None for side in layer.output_shapes[0]]
        elif layer.kind == "Const":
            graph.constants[layer.outputs[0]] = _read_constant(layer, data, weights)
        else:
            for node in translate_layer(layer):
                graph.add_node(node)
    outputs = [layer.inputs[0] for layer in layers if layer.kind == "Result"]
    cut = graph.trace_network(graph.find_heads(outputs))

    names = {layer.outputs[0]: layer.name for layer in layers if layer.outputs}
    layouts = {names[tensor]: axes for tensor, axes in cut.layouts.items()}
    regions = {
        tensor: layer
        for layer in layers
        if layer.kind == "RegionYolo"
        for tensor in sort_topologically(layer.inputs, graph.get_inputs)
        if tensor in cut.heads
    }
    decoding: dict[str, Any] = {"postprocessing": PostprocessingSubgraph(graph, cut, outputs)}
    if len(regions) == len(cut.heads):
        decoding = _read_region_settings([regions[head] for head in cut.heads])
    return SourceModel(
        format=f"OpenVINO IR v{root.get('version')}",
        heads=cut.nodes,
        reference=Reference("openvino_model", (xml, weights, layouts), cut.size_wh),
        size_wh=cut.size_wh or metadata.size_wh,
        classes=metadata.classes,
        notes=[] if metadata.classes else [_PIXELS_NOTE],
        **decoding,
    )


def _iter_layers(root: Any) -> Iterator[OpenVinoLayer]:
    sources = {
        (edge.get("to-layer"), edge.get("to-port")): f"{edge.get('from-layer')}:{edge.get('from-port')}"
        for edge in root.iterfind("edges/edge")
    }
    for element in root.iterfind("layers/layer"):
        number, data = element.get("id"), element.find("data")
        inputs, outputs = element.findall("input/port"), element.findall("output/port")
        yield OpenVinoLayer(
            element.attrib["type"],
            element.get("version", ""),
            element.attrib["name"],
            {} if data is None else data.attrib,
            [sources[number, port.get("id")] for port in inputs],
            [f"{number}:{port.get('id')}" for port in outputs],
            *(
                [[int(dim.text) for dim in port.iterfind("dim")] for port in ports]
                for ports in (inputs, outputs)
            ),
        )


def _read_constant(layer: OpenVinoLayer, data: np.ndarray, weights: Path) -> np.ndarray:
    start, size, kind = int(layer.data["offset"]), int(layer.data["size"]), layer.data["element_type"]
    if start + size > len(data):
        raise create_corrupt_model_error(
            weights,
            "weights file for its .xml",
            f"it has {len(data):,} bytes, and {start + size:,} are needed",
        )
    if kind not in TYPES:
        raise create_quantized_model_error(f"weights of the type {kind}")
    return data[start : start + size].view(TYPES[kind]).reshape(layer.get_numbers("shape"))


def _read_region_settings(regions: list[OpenVinoLayer]) -> dict[str, Any]:
    if any(region.get_flag("do_softmax") for region in regions):
        raise create_unsupported_head_error("its RegionYolo takes a softmax over the classes, as YOLOv2 does")
    anchors, masks = merge_anchors(
        [(layer.get_numbers("anchors", float), layer.get_numbers("mask")) for layer in regions]
    )
    return {
        "head": "yolov3",
        "anchors": anchors,
        "masks": masks,
        "class_count": int(regions[0].data["classes"]),
    }
