"""A malformed label file gives an InputError, and a programming error in a reader does not."""

import json
import re

import pytest

from converter.common.errors import InputError
from converter.dataset.labels import list_label_files, load_labels
from tests.dataset.labels.writers import (
    WRITERS,
    write_coco,
    write_cvat,
    write_file,
    write_images,
    write_label_studio,
    write_labelme,
    write_voc,
)
from tests.verification.scenes import create_detector

ROWS = {"a.jpg": [[10, 20, 110, 70, 2]]}
REPLACEMENTS = [None, True, 10**400, "x", [], [1], {}, {"a": 1}]


def generate_mutations(value):
    """Copies of a JSON value with one member removed or replaced."""
    yield from REPLACEMENTS
    if isinstance(value, dict):
        for key, item in value.items():
            yield {other: value[other] for other in value if other != key}
            yield from (value | {key: mutation} for mutation in generate_mutations(item))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from (
                [*value[:index], mutation, *value[index + 1 :]] for mutation in generate_mutations(item)
            )


def generate_mutated_texts(path):
    text = path.read_text()
    if path.suffix == ".json":
        return map(json.dumps, generate_mutations(json.loads(text)))
    matches = re.finditer(r' \w+="[^"]*"|<(\w+)>[^<]*</\1>', text)
    return (text[: match.start()] + text[match.end() :] for match in matches)


@pytest.mark.parametrize("write", [write_coco, write_label_studio, write_labelme, write_cvat, write_voc])
def test_mutated_file_loads_or_raises_input_error(tmp_path, write):
    path, images, detector = write(tmp_path, ROWS), write_images(tmp_path / "images", ROWS), create_detector()
    (file,) = list_label_files(path)
    error_count = 0
    for text in generate_mutated_texts(file):
        write_file(file, text)
        try:
            load_labels(path, images, detector)
        except InputError:
            error_count += 1
    assert error_count >= 5


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("error_type", [KeyError, TypeError, ValueError])
def test_programming_error_is_not_reported_as_a_malformed_file(tmp_path, monkeypatch, write, error_type):
    def raise_error(*arguments, **keywords):
        raise error_type("injected")

    monkeypatch.setattr("converter.dataset.labels.annotations.BoxAnnotation.__new__", raise_error)
    with pytest.raises(error_type, match="injected"):
        load_labels(write(tmp_path, ROWS), write_images(tmp_path / "images", ROWS), create_detector())
