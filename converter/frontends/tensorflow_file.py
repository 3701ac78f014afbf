"""SavedModels, frozen graphs and TFLite files. TensorFlow and tf2onnx run in a worker process."""

from pathlib import Path

import numpy as np
import onnx

from converter.frontends.decode.postprocessing import PostprocessingSubgraph
from converter.frontends.metadata import Metadata, load_appended_metadata, load_metadata_yaml, read_metadata
from converter.frontends.onnx_file import build_source_graph
from converter.frontends.reference import Reference, call_runner
from converter.frontends.source import SourceModel
from converter.frontends.source_node import SourceNode
from converter.frontends.translation import Translation


def read_tensorflow(path: Path, scratch: Path) -> SourceModel:
    """Read a SavedModel directory or a frozen graph."""
    metadata = read_metadata(load_metadata_yaml(path))
    name = "SavedModel" if path.is_dir() else "Frozen TensorFlow graph"
    return _read_translated_model(name, "tensorflow_cut", "tensorflow_graph", path, scratch, metadata)


def read_tflite(path: Path, scratch: Path) -> SourceModel:
    metadata = read_metadata(load_appended_metadata(path))
    return _read_translated_model("TFLite", "tflite_cut", "tflite_model", path, scratch, metadata)


def _read_translated_model(
    name: str, reader: str, runner: str, path: Path, scratch: Path, metadata: Metadata
) -> SourceModel:
    fields = call_runner(reader, scratch, path)
    translation = Translation(
        **fields | {"untranslated": [SourceNode(**node) for node in fields["untranslated"]]}
    )
    network = onnx.load_from_string(translation.network)
    graph = build_source_graph(network)
    graph.inputs = {translation.image: translation.image_shape}
    if (kernel_file := translation.directory / "kernels.npz").exists():
        with np.load(kernel_file) as kernels:
            graph.constants.update(kernels)
    cut = graph.trace_network([output.name for output in network.graph.output])

    if translation.postprocessing is not None:
        graph = build_source_graph(onnx.load_from_string(translation.postprocessing))
    for node in translation.untranslated:
        graph.add_node(node)
    reference = Reference(runner, (translation.directory, cut.layouts), cut.size_wh)
    postprocessing = PostprocessingSubgraph(graph, cut, translation.outputs)
    return SourceModel(
        name,
        cut.nodes,
        reference,
        cut.size_wh or metadata.size_wh,
        classes=metadata.classes,
        postprocessing=postprocessing,
    )
