"""The JSON and the arrays in an .h5, .weights.h5 or .keras file."""

import io
import lzma
import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py  # noqa: TID251
import numpy as np

from converter.frontends.keras import hdf5
from converter.frontends.keras.errors import MalformedModelError, translate_parser_errors
from converter.frontends.keras.schema import parse_model_json
from converter.frontends.keras.topology import Json

Shapes = tuple[tuple[int, ...], ...]
Weights = dict[tuple[str, ...], list[Any]]
"""Arrays by the path of their layer."""

IN_MODEL_ORDER = "in_model_order"
"""The attribute that marks an .h5 converted from a checkpoint."""
PRUNED_PREFIX = "prune_low_magnitude_"
"""The prefix that a pruning wrapper adds to its layer's name."""
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    OSError,
    EOFError,
    KeyError,
    ValueError,
    RuntimeError,
)
_LAYER_GROUPS = ("layers", "_layer_checkpoint_dependencies")


@dataclass(frozen=True)
class StoredLayer:
    """A layer with weights, as the file has it."""

    path: tuple[str, ...]
    """Starts with the top-level layer or nested model that holds it."""
    name: str
    """Its own name, or empty if the file has none."""
    arrays: list[Any]
    """Datasets, read when used, in Keras's order: kernel, bias; or gamma, beta, mean, variance."""

    @property
    def shapes(self) -> Shapes:
        """The shapes of the arrays that inference uses. Batch renormalization has more."""
        return tuple(tuple(array.shape) for array in self.arrays[:4])


@dataclass(frozen=True)
class Archive:
    """What a Keras file holds."""

    model: Json | None
    layers: list[StoredLayer]
    layer_names: list[str]
    """The names of all top-level layers, including those without weights."""
    uses_counted_paths: bool
    """Whether layer paths consist of the class and a counter instead of the name."""
    frozen_last: bool = False
    """Within a nested model, frozen layers are stored after the others."""
    keras_version: str = ""


def open_archive(path: Path) -> Archive:
    with translate_parser_errors(OSError), path.open("rb") as stream:
        signature = stream.read(2)
    if signature == b"PK":
        with translate_parser_errors(*_ZIP_ERRORS), zipfile.ZipFile(path) as bundle:
            config, weights = bundle.read("config.json"), bundle.read("model.weights.h5")
        return _read_counted_archive(parse_model_json(config), hdf5.open_hdf5(io.BytesIO(weights)))
    file = hdf5.open_hdf5(path)
    config = hdf5.read_attribute(file, "model_config")
    model = None if config is None else parse_model_json(hdf5.decode_text(config))
    group = hdf5.get_group(file, "model_weights") if hdf5.has_member(file, "model_weights") else file
    if names := _read_name_list(group, "layer_names"):
        layers = [
            layer for name in names for layer in _read_named_layers(file, hdf5.get_group(group, name), name)
        ]
        version = hdf5.decode_text(hdf5.read_attribute(file, "keras_version", ""))
        frozen_last = IN_MODEL_ORDER not in hdf5.list_attributes(file)
        return Archive(
            model, layers, names, uses_counted_paths=False, frozen_last=frozen_last, keras_version=version
        )
    return _read_counted_archive(model, file)


def strip_scope(name: str) -> str:
    """Strip the enclosing scopes and the pruning prefix from a layer name or weight scope."""
    return name.rpartition("/")[2].removeprefix(PRUNED_PREFIX)


def make_natural_sort_key(text: str) -> list[Any]:
    """Return a sort key that orders conv2d, conv2d_2, conv2d_10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]


def _read_name_list(group: h5py.Group, key: str) -> list[str]:
    """Read a list attribute, which Keras splits into key0, key1 and so on if it is long."""
    attributes = (name for name in hdf5.list_attributes(group) if re.fullmatch(rf"{key}\d*", name))
    chunks = [hdf5.read_attribute(group, name) for name in sorted(attributes, key=make_natural_sort_key)]
    if not all(isinstance(chunk, np.ndarray) and chunk.ndim == 1 for chunk in chunks):
        raise MalformedModelError(f"the attribute {key} of {group.name} is not a list")
    return [hdf5.decode_text(name) for chunk in chunks for name in chunk]


def _read_named_layers(file: h5py.File, group: h5py.Group, name: str) -> list[StoredLayer]:
    """Read one layer, or the layers of a nested model, whose weights are grouped by scope."""
    scopes: dict[str, list[Any]] = {}
    masks = []
    weights = [
        (*weight.rpartition("/")[::2], hdf5.get_dataset(file, group, weight))
        for weight in _read_name_list(group, "weight_names")
    ]
    pruned = any(role.startswith("pruning_step") for _, role, _ in weights)
    for scope, role, array in weights:
        if pruned and role.startswith("mask"):
            masks.append((strip_scope(scope), array))
        elif not (pruned and role.startswith(("threshold", "pruning_step"))):
            scopes.setdefault(scope, []).append(array)
    for wrapped, mask in masks:  # Between two steps of training, a pruned weight need not be 0.
        for scope, arrays in scopes.items():
            if len(scopes) == 1 or strip_scope(scope) == wrapped:
                arrays[:] = [
                    hdf5.read_array(array) * hdf5.read_array(mask) if array.shape == mask.shape else array
                    for array in arrays
                ]
    # TensorFlow 1 may renumber a layer's scope, so a layer that is not nested uses the group's name.
    is_top_level = len(scopes) == 1 and strip_scope(next(iter(scopes))).startswith(strip_scope(name))
    return [
        StoredLayer((name, scope), strip_scope(name if is_top_level else scope), a)
        for scope, a in scopes.items()
    ]


def _read_counted_archive(model: Json | None, file: h5py.File) -> Archive:
    variables: dict[tuple[str, ...], dict[int, Any]] = {}
    top_level = []
    for name in hdf5.list_members(file):
        parts = re.split(r"[/\\]", name)  # Some versions write backslashes on Windows.
        if parts[0] in _LAYER_GROUPS:
            top_level += parts[1:2]
            if parts[-2:-1] == ["vars"] and len(parts) > 3:
                if not re.fullmatch(r"[0-9]{1,9}", parts[-1]):
                    raise MalformedModelError(f"the variable {name} is not named by its index")
                variables.setdefault(tuple(parts[1:-2:2]), {})[int(parts[-1])] = hdf5.get_dataset(
                    file, file, name
                )
    layers = []
    for path in sorted(variables, key=lambda path: [make_natural_sort_key(part) for part in path]):
        arrays = [variables[path][index] for index in sorted(variables[path])]
        layers.append(StoredLayer(path, str(hdf5.read_attribute(arrays[0].parent, "name", "")), arrays))
    return Archive(model, layers, list(dict.fromkeys(top_level)), uses_counted_paths=True)
