"""Matching the classes of the labels to the classes of the model."""

import difflib
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.common.text import format_names
from converter.config.yaml_values import format_yaml_value
from converter.dataset.labels.annotations import LabelId
from converter.runtime.spec import Detector


@dataclass(frozen=True)
class ClassMatch:
    """The model's class for each class of the labels."""

    source_indices: dict[LabelId, int]
    """Each label class's index in `Detector.source_classes`. Skipped classes are absent."""
    notes: list[str]
    order_note: str | None = None
    """For labels with bare class numbers, a note on the class order that was assumed."""
    by_number: bool = False
    """The labels' numbers index the model's classes, so renaming a class does not change the match."""


def match_numbers(
    numbers: Mapping[LabelId, int], detector: Detector, class_map: Mapping[str, str], reason: str
) -> ClassMatch:
    """Match unnamed class `numbers` as the model's indices. A `class_map` key is a number or its class."""
    map_indices, classes = _resolve_class_map(class_map, detector), detector.source_classes
    source_indices: dict[LabelId, int] = {}
    for label, number in sorted(numbers.items()):
        name = _to_key(classes[number]) if number < len(classes) else ""
        source_indices[label] = map_indices.get(str(number), map_indices.get(name, number))
        if source_indices[label] >= len(classes):
            raise InputError(
                t"The labels use class number {number}, but the model's classes are 0 to {len(classes) - 1}.",
                "Number the classes from 0 in the model's order, or map the numbers in verify.class_map.",
                ErrorCode.LABELS_MISMATCH,
            )
    for key in class_map:
        if not key.isdecimal() and _to_key(key) not in map(_to_key, classes):
            raise InputError(
                t"verify.class_map names {key!r}, but these labels have class numbers and no names.",
                "Map the numbers, such as {2: vehicle}. In a label directory, classes.txt gives them names.",
                ErrorCode.LABELS_MISMATCH,
            )
    assumed = format_names([f"{numbers[label]} {classes[index]}" for label, index in source_indices.items()])
    order_note = f"{reason}, so the model's class order was assumed: {assumed}."
    return ClassMatch(source_indices, [], order_note, by_number=True)


def has_known_name(names: Iterable[str], detector: Detector, class_map: Mapping[str, str]) -> bool:
    """Return whether any of `names` is a class of the model or a key of `class_map`."""
    keys = set(map(_to_key, class_map))
    return any(_to_key(name) in keys or _find_source_index(name, detector) is not None for name in names)


def match_names(
    names: Mapping[LabelId, str],
    used_labels: Collection[LabelId],
    is_ordered: bool,
    detector: Detector,
    class_map: Mapping[str, str],
) -> ClassMatch:
    """Match by `class_map`, then by name, then by index if `names` is a complete list and `is_ordered`."""
    map_indices, classes = _resolve_class_map(class_map, detector), detector.source_classes
    name_matches = {label: _find_source_index(name, detector) for label, name in names.items()}
    by_name = {label: index for label, index in name_matches.items() if index is not None}
    keys = {label: _to_key(name) for label, name in names.items()}
    mapped = {label: map_indices[key] for label, key in keys.items() if key in map_indices}
    source_indices, notes = by_name | mapped, []
    order = {label: index for index, label in enumerate(names)}
    is_complete = is_ordered and by_name and len(names) == len(classes)
    if is_complete and all(classes[i] == classes[order[label]] for label, i in (mapped | by_name).items()):
        inferred = [label for label in names if label not in source_indices]
        if pairs := [f"{names[label]} as {classes[order[label]]}" for label in inferred]:
            notes.append(f"Label classes matched by position: {format_names(pairs, 8)}.")
        source_indices = order | mapped
    unmatched_labels = [names[key] for key in names if key in used_labels and key not in source_indices]
    matched = set(source_indices.values())
    kept_classes = zip(detector.classes, detector.members, strict=True)
    unmatched_classes = [name for name, members in kept_classes if matched.isdisjoint(members)]
    _reject_misspelled_keys(map_indices.keys() - keys.values(), unmatched_labels)
    if unmatched_labels and unmatched_classes and not mapped:
        nearest = difflib.get_close_matches(unmatched_classes[0], unmatched_labels, n=1, cutoff=0)[0]
        example = format_yaml_value({nearest: unmatched_classes[0]})
        label_names, class_names = format_names(unmatched_labels), format_names(unmatched_classes)
        raise InputError(
            t"The labels' classes ({label_names}) do not match the model's ({class_names}).",
            f"Map each label class to a model class, such as: verify.class_map: {example}",
            ErrorCode.LABELS_MISMATCH,
        )
    if unmatched_labels:
        notes.append(f"Label classes that the model lacks are left out: {format_names(unmatched_labels)}.")
    return ClassMatch(source_indices, notes)


def _to_key(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip()


def _find_source_index(name: str, detector: Detector) -> int | None:
    """Return the index of `name` in `detector.source_classes`; for a merged class, its first member's."""
    source = _find_class_index(name, detector.source_classes)
    merged = _find_class_index(name, detector.classes)
    if merged is None or source in detector.source_class_indices:
        return source
    return detector.members[merged][0]


def _find_class_index(name: str, classes: list[str]) -> int | None:
    """Return the index of an exact match, else of a case-insensitive one, else None."""
    if name in classes:
        return classes.index(name)
    folded, folded_classes = _to_key(name).casefold(), [_to_key(other).casefold() for other in classes]
    return folded_classes.index(folded) if folded in folded_classes else None


def _resolve_class_map(class_map: Mapping[str, str], detector: Detector) -> dict[str, int]:
    map_indices = {}
    for key, name in class_map.items():
        if (index := _find_source_index(name, detector)) is None:
            suggestions = difflib.get_close_matches(name, [*detector.classes, *detector.source_classes], n=1)
            raise InputError(
                t"verify.class_map maps {key!r} to {name!r}, which is not a class of the model.",
                f"Did you mean {suggestions[0]!r}?" if suggestions else "Map label classes to model classes.",
                ErrorCode.LABELS_MISMATCH,
            )
        map_indices[_to_key(key)] = index
    return map_indices


def _reject_misspelled_keys(unused_keys: Iterable[str], unmatched_labels: list[str]) -> None:
    """Raise InputError if an unused `class_map` key nearly matches a label class that would be skipped."""
    folded = {name.casefold(): name for name in unmatched_labels}
    for key in sorted(unused_keys):
        if suggestions := difflib.get_close_matches(key.casefold(), folded, n=1, cutoff=0.8):
            raise InputError(
                t"verify.class_map names {key!r}, which is not a class of the labels.",
                f"Did you mean {folded[suggestions[0]]!r}?",
                ErrorCode.LABELS_MISMATCH,
            )
