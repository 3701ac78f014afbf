"""Pairing the entries of a label set with images, by their paths."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.dataset.images import IMAGE_SUFFIXES, ImageFile
from converter.dataset.labels.annotations import ImageEntry

PathParts = tuple[str, ...]
PartsByIndex = dict[int, PathParts]
"""By the index of an image or an entry."""

_GENERIC_DIRECTORIES = frozenset({"", ".", "..", "images", "jpegimages", "labels", "annotations"})
"""Directory names that identify a kind of file, not an image."""
_EXTENSIONS = IMAGE_SUFFIXES | {".txt", ".xml", ".json"}
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")
"""The prefix that Label Studio adds to the name of an uploaded image."""


def pair_images(entries: Sequence[ImageEntry], images: Sequence[ImageFile]) -> dict[ImageFile, ImageEntry]:
    """Return each image's entry: the one whose path has the longest suffix in common with the image's.

    Label files are written on other machines, so a path's prefix is meaningless. Paths are compared with and
    then without extensions, since images get converted and YOLO and VOC files have their own.
    """
    paths = [entry.path for entry in entries]
    paired: dict[int, int] = {}
    for keep_extension in (True, False):
        if len(paired) < len(images):
            _pair_by_path(paths, images, paired, keep_extension)
    if not paired:
        original_names = [_UPLOAD_PREFIX.sub("", _split_path(path, True)[-1]) for path in paths]
        _pair_by_path(original_names, images, paired, keep_extension=False)
    return {images[image]: entries[entry] for image, entry in sorted(paired.items())}


def _split_path(path: str, keep_extension: bool) -> PathParts:
    *directories, name = unicodedata.normalize("NFC", path).strip().replace("\\", "/").split("/")
    while not keep_extension and (split := os.path.splitext(name))[1].lower() in _EXTENSIONS:  # noqa: PTH122 (speed)
        name = split[0]
    return (*(directory for directory in directories if directory.lower() not in _GENERIC_DIRECTORIES), name)


def _pair_by_path(
    paths: Sequence[str], images: Sequence[ImageFile], paired: dict[int, int], keep_extension: bool
) -> None:
    entry_parts = dict(enumerate(_split_path(path, keep_extension) for path in paths))
    image_parts = dict(enumerate(_split_path(str(image.path.absolute()), keep_extension) for image in images))
    names = dict(enumerate(_split_path(image.name, keep_extension) for image in images))

    def pair_equal_keys(image_keys: PartsByIndex, entry_keys: PartsByIndex) -> None:
        paired_entries = set(paired.values())
        groups: dict[PathParts, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for index, key in image_keys.items():
            if index not in paired:
                groups[key][0].append(index)
        for index, key in entry_keys.items():
            if index not in paired_entries and key in groups:
                groups[key][1].append(index)
        for image_indices, entry_indices in groups.values():
            if len(image_indices) == len(entry_indices) == 1:
                paired[image_indices[0]] = entry_indices[0]
            elif entry_indices:
                entry_paths = [paths[index] for index in entry_indices]
                raise _make_ambiguity_error([images[index].name for index in image_indices], entry_paths)

    for depth in range(max(map(len, image_parts.values())), 1, -1):
        if keys := _get_suffixes(entry_parts, depth):
            pair_equal_keys(_get_suffixes(image_parts, depth), keys)
    bare_names: PartsByIndex = {index: parts for index, parts in entry_parts.items() if len(parts) == 1}
    pair_equal_keys(names, bare_names)
    pair_equal_keys(_get_suffixes(image_parts, 1), bare_names)

    # The remaining entries name another directory, which may be the image's former one: it is if other
    # images of the two directories are paired, and it is not if either directory is paired with a third.
    directory_map = {entry_parts[entry][:-1]: image_parts[image][:-1] for image, entry in paired.items()}
    mapped = {index: parts for index, parts in entry_parts.items() if parts[:-1] in directory_map}
    pair_equal_keys(image_parts, {i: (*directory_map[parts[:-1]], parts[-1]) for i, parts in mapped.items()})
    paired_directories = {image_parts[image][:-1] for image in paired}
    paired_names = {image_parts[image][-1] for image in paired}
    image_keys = {
        index: parts[-1:]
        for index, parts in image_parts.items()
        if parts[:-1] not in paired_directories and (len(names[index]) == 1 or parts[-1] not in paired_names)
    }
    pair_equal_keys(image_keys, {i: parts[-1:] for i, parts in entry_parts.items() if i not in mapped})


def _get_suffixes(paths: PartsByIndex, depth: int) -> PartsByIndex:
    return {index: parts[-depth:] for index, parts in paths.items() if len(parts) >= depth}


def _make_ambiguity_error(names: list[str], paths: list[str]) -> InputError:
    if len(names) > 1:
        cause = t"The labels for {paths[0]} fit both {names[0]} and {names[1]}."
        remedy = "Give the labels the same directories as the images, or give each image a unique name."
    else:
        cause = t"The image {names[0]} is labeled twice, as {paths[0]} and as {paths[1]}."
        remedy = "Remove one of them, or set verify.labels to the labels of these images only."
    return InputError(cause, remedy, ErrorCode.LABELS_MISMATCH)
