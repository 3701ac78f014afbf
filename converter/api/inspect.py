"""What a source model, or one of our `.rknn` files, holds."""

import hashlib
import math
import mmap
import tempfile
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError, translate_system_errors
from converter.schemas.inspection import ForeignRknn, ModelInspection, RknnInspection
from converter.schemas.label import Label, find_label
from converter.schemas.manifest import MANIFEST, Manifest
from converter.storage.layout import BACKUPS
from converter.storage.passed import is_withdrawn

if TYPE_CHECKING:
    from converter.graph.node import Node


def inspect(
    file: Path | str, architecture: Path | str | None = None
) -> ModelInspection | RknnInspection | ForeignRknn:
    """Describe a model file without building it.

    `architecture` is what the config key of that name would be, for a model that needs one.
    """
    path = Path(file)
    if architecture is not None and Path(architecture).suffix:
        architecture = Path(architecture)
    with translate_system_errors():
        return _inspect_rknn(path) if path.suffix.lower() == ".rknn" else _inspect_model(path, architecture)


def _inspect_model(path: Path, architecture: Path | str | None) -> ModelInspection:
    from converter.backends.operator_support import describe_unsupported_operators
    from converter.diagnosis.sizes import get_model_size
    from converter.frontends.read import read_model
    from converter.graph.canonical import canonicalize_graph, resize_graph_input
    from converter.graph.graph import Graph

    with tempfile.TemporaryDirectory(prefix="yolo2rknn-") as scratch:
        source, facts, _ = read_model(path, architecture, {}, Path(scratch))
        size = get_model_size(facts)
        heads = canonicalize_graph(
            resize_graph_input(source.heads, size), [range(head.channels) for head in source.heads]
        )
    graph = Graph.from_outputs(heads, [f"output{index}" for index in range(len(heads))])
    return ModelInspection(
        **dict(facts),
        file=path,
        parameters=sum(values.size for conv in graph.convs for values in conv.inputs[1:]),
        multiply_adds=sum(map(_count_multiply_adds, graph.layers)),
        counted_at_wh=size,
        operators=dict(Counter(node.op for node in graph.layers).most_common()),
        npu_lacks=describe_unsupported_operators(graph),
    )


def _count_multiply_adds(node: Node) -> int:
    if node.op == "MatMul":
        return math.prod(node.shape) * node.inputs[0].shape[-1]
    if node.op in ("Conv", "ConvTranspose"):
        cells = node.shape[2:] if node.op == "Conv" else node.inputs[0].shape[2:]
        return math.prod(cells) * node.inputs[1].size
    return 0


def _inspect_rknn(path: Path) -> RknnInspection | ForeignRknn:
    """The format is closed, so only search the bytes for the custom string that `quantize` stores."""
    try:
        if path.stat().st_size == 0:
            raise InputError(t"{path} is empty.", "Copy it again.", ErrorCode.MODEL_CORRUPT)
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            label, digest = find_label(content), hashlib.sha256(content).hexdigest()
    except OSError as error:
        raise InputError(
            t"Cannot read {path}: {error.strerror}.", "Check the path.", ErrorCode.FILE_UNREADABLE
        ) from error
    try:
        manifest, notes = Manifest.load(path.parent), []
    except InputError as error:
        manifest, notes = None, [f"The {MANIFEST} beside it is not used: {error.cause}"]
    if manifest and digest in (artifact.sha256 for artifact in manifest.artifacts):
        passed = manifest.verdict.passed if manifest.verdict else None
        if manifest.verdict and manifest.verdict.estimate:
            notes.append("The verdict is the emulator's estimate.")
        withdrawn = is_withdrawn(path.parent) or (passed is False and _has_withdrawn_copy(path, digest))
        if withdrawn:
            notes.append("Its pass was withdrawn, since the same file failed a later verification.")
        return RknnInspection(
            **dict(_create_label(manifest)),
            file=path,
            manifest=path.parent / MANIFEST,
            passed=False if withdrawn else passed,
            withdrawn=withdrawn,
            notes=notes,
        )
    if label is None:
        return ForeignRknn(file=path)
    if manifest:
        notes.append(f"The {MANIFEST} beside it is not used: it is another file's, or this one has changed.")
    if label.target is None:
        notes.append(f"It stores only its build key, as in release 0.1.0. Its {MANIFEST} has the rest.")
    return RknnInspection(**dict(label), file=path, notes=notes)


def _has_withdrawn_copy(path: Path, sha256: str) -> bool:
    """Return whether the output directory of the file `path` holds a withdrawn pass with this digest."""
    directories = filter(is_withdrawn, (path.resolve().parent.parent / BACKUPS).glob("*/"))
    manifests = filter(None, map(Manifest.load_if_valid, directories))
    return any(artifact.sha256 == sha256 for manifest in manifests for artifact in manifest.artifacts)


def _create_label(manifest: Manifest) -> Label:
    heads = {output.stride: output for output in manifest.outputs}.values()
    has_anchors = any(head.anchors for head in heads)
    return Label(
        **manifest.model_dump(include={"key", "name", "target", "head", "classes"}),
        **manifest.input.model_dump(include={"color", "resize", "pad", "mean", "std"}),
        size_wh=(manifest.input.width, manifest.input.height),
        strides=[head.stride for head in heads],
        scale_xy=[head.scale_xy for head in heads] if has_anchors else None,
        anchors=[head.anchors for head in heads] if has_anchors else None,
        class_count=len(manifest.classes),
    )
