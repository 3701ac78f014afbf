"""Access to an untrusted HDF5 file. Invalid content raises MalformedModelError."""

import io
from pathlib import Path
from typing import Any

import h5py  # noqa: TID251
import numpy as np

from converter.frontends.keras.errors import MalformedModelError, translate_parser_errors

_H5PY_ERRORS = (OSError, KeyError, ValueError, TypeError, RuntimeError)
"""h5py maps the HDF5 library's error codes to these built-in exceptions."""


def open_hdf5(source: Path | io.BytesIO) -> h5py.File:
    with translate_parser_errors(*_H5PY_ERRORS):
        return h5py.File(source, locking=False)


def list_members(group: h5py.Group) -> list[str]:
    """Return the paths of all groups and datasets below `group`."""
    names: list[str | bytes] = []
    with translate_parser_errors(*_H5PY_ERRORS):
        group.visit(names.append)
    return list(map(decode_text, names))


def has_member(group: h5py.Group, name: str) -> bool:
    with translate_parser_errors(*_H5PY_ERRORS):
        return name in group


def get_group(parent: h5py.Group, name: str) -> h5py.Group:
    with translate_parser_errors(*_H5PY_ERRORS):
        group = parent[name]
    if not isinstance(group, h5py.Group):
        raise MalformedModelError(f"{name} is not an HDF5 group")
    return group


def get_dataset(file: h5py.File, group: h5py.Group, name: str) -> h5py.Dataset:
    """Return a dataset that is stored in `file` itself."""
    with translate_parser_errors(*_H5PY_ERRORS):
        dataset = group[name]
    if not isinstance(dataset, h5py.Dataset):
        raise MalformedModelError(f"{name} is not an HDF5 dataset")
    with translate_parser_errors(*_H5PY_ERRORS):
        is_external = dataset.file != file or dataset.external or dataset.is_virtual
        shape = dataset.shape
    if is_external:
        raise MalformedModelError(f"{dataset.name} points into another file")
    if shape is None:
        raise MalformedModelError(f"{dataset.name} has no shape")
    return dataset


def read_array(dataset: h5py.Dataset | np.ndarray) -> np.ndarray:
    with translate_parser_errors(*_H5PY_ERRORS):
        return np.asarray(dataset[()], np.float32)


def list_attributes(group: h5py.Group) -> list[str]:
    with translate_parser_errors(*_H5PY_ERRORS):
        names = list(group.attrs)
    return list(map(decode_text, names))


def read_attribute(group: h5py.Group, name: str, default: Any = None) -> Any:
    with translate_parser_errors(*_H5PY_ERRORS):
        return group.attrs.get(name, default)


def decode_text(value: Any) -> str:
    if not isinstance(value, bytes):
        return str(value)
    with translate_parser_errors(UnicodeDecodeError):
        return value.decode()
