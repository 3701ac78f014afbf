"""Keras models, weights-only files and TensorFlow checkpoints."""

from collections.abc import Mapping
from pathlib import Path

from converter.frontends.errors import create_corrupt_model_error
from converter.frontends.image_input import infer_image_layout
from converter.frontends.keras.errors import MalformedModelError
from converter.frontends.keras.layers import LAYERS
from converter.frontends.keras.model import open_model
from converter.frontends.keras.operators import get_operator_name
from converter.frontends.keras.trace import trace_network
from converter.frontends.keras.training import check_no_class_softmax, read_training_settings
from converter.frontends.reference import Reference, call_runner
from converter.frontends.source import SourceModel


def read_keras(
    path: Path,
    checkpoint: bool,
    architecture: Path | str | None,
    activations: Mapping[str, str],
    scratch: Path,
) -> SourceModel:
    arrays = call_runner("checkpoint", scratch, path) if checkpoint else path
    try:
        model = open_model(arrays, architecture, activations)
        network = model.network
        _, size = infer_image_layout(network.input_shape)
        heads = sorted(
            trace_network(network, lambda call, _: model.weights.get(call.path, [])), key=lambda n: n.shape[2]
        )
        if len({head.shape[2] for head in heads}) == len(heads):
            check_no_class_softmax(network)
        training = read_training_settings(network)
    except MalformedModelError as error:
        raise create_corrupt_model_error(path, "Keras model", error) from error

    notes = []
    if model.standard:
        notes.append(f"The file holds weights only. They fit standard {model.standard}, which was rebuilt.")
    if replacements := sorted(
        {f.name for call, f in network.functions.items() if call.class_name not in LAYERS}
    ):
        notes.append(f"Lambdas or custom layers were replaced by: {', '.join(replacements)}.")
    # These layers store absolute sizes, so Keras can run the model only at its saved input size.
    has_static_sizes = any(
        call.class_name == "Reshape" or get_operator_name(call) in ("resize", "nearest")
        for call in network.required_calls
    )
    keras_format = "Keras" if model.has_architecture else "Keras weights"
    return SourceModel(
        format="TensorFlow checkpoint" if checkpoint else keras_format,
        heads=heads,
        reference=Reference(
            "keras_model", (arrays, architecture, dict(activations)), size if has_static_sizes else None
        ),
        size_wh=size,
        rebuilt=bool(model.standard or replacements),
        notes=notes,
        **training,
    )
