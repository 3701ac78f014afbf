"""The reference for SavedModel and frozen graphs: TensorFlow on the file's own nodes, up to the heads."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf  # noqa: TID251

from converter.frontends.image_input import from_nchw, to_nchw


def run(
    images: np.ndarray, directory: Path, layouts: Mapping[str, Sequence[int]]
) -> tuple[str, list[np.ndarray]]:
    source, *heads = layouts
    with (
        tf.Graph().as_default(),
        tf.compat.v1.Session() as session,
        np.load(directory / "kernels.npz") as kernels,
    ):
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString((directory / "cut.pb").read_bytes()), name="")
        outputs = session.run(heads, {source: from_nchw(images, layouts[source]), **kernels})
    return f"TensorFlow {tf.__version__}", to_nchw(outputs, layouts)
