"""Recognition of Lambdas from the bytecode that each Python version marshalled."""

import base64
import json
import random

import pytest

from converter.common.errors import InputError
from converter.frontends.keras.code_object import parse_code_object
from converter.frontends.keras.functions import FunctionRecognizer
from converter.frontends.keras.topology import LayerCall
from tests.frontends.lambda_cases import CASES, FIXTURE_DIRECTORY

VERSIONS = ["2.7", *(f"3.{minor}" for minor in range(5, 16))]


def load_fixture(version):
    functions = dict(map(json.loads, (FIXTURE_DIRECTORY / f"{version}.jsonl").read_text().splitlines()))
    assert functions.keys() == CASES.keys(), "Regenerate the fixtures: see lambda_cases.py."
    return functions


def recognize_function(function, **config):
    entry = {"name": "mish", "class_name": "Lambda", "config": {"function": function, **config}}
    try:
        return FunctionRecognizer({}, False, []).identify_layer(LayerCall((entry,), ()))
    except InputError:
        return None


@pytest.mark.parametrize("version", VERSIONS)
def test_known_expressions_are_recognized_and_near_misses_are_not(version):
    assert {source: recognize_function(stored) for source, stored in load_fixture(version).items()} == CASES


@pytest.mark.parametrize("version", VERSIONS)
def test_backslash_replacement_by_keras_on_windows(version):
    code, *values = load_fixture(version)["f = lambda x: x * K.tanh(K.softplus(x))"]
    code = base64.b64encode(base64.b64decode(code).replace(b"\\", b"/")).decode()
    assert recognize_function([code, *values]) == ("mish", ())


def test_arguments_override_defaults():
    stored = load_fixture("3.15")["def channel_shuffle(x, groups=4): return shuffle(x, groups)"]
    assert recognize_function(stored, arguments={"groups": 3}) == ("shuffle", (3,))


@pytest.mark.parametrize("version", VERSIONS)
def test_fixtures_hold_readable_code_objects(version):
    unreadable = [s for s, stored in load_fixture(version).items() if parse_code_object(stored[0]) is None]
    syntax_errors = ["f = lambda x: x @ K.sigmoid(x)"] if version == "2.7" else []
    assert unreadable == [*syntax_errors, "f = lambda x: x * 2j"]


@pytest.mark.parametrize("code", ["", "4wEAAAA=", "not base64!", "\xe3\x01", "KP///38=", "KQEpASkB" * 999])
def test_invalid_bytes_are_an_unknown_function(code):
    assert recognize_function([code, None, None], arguments={"groups": 2, "group_id": 1}) is None


@pytest.mark.parametrize("version", VERSIONS)
def test_corrupt_bytecode_raises_no_internal_error(version):
    generator = random.Random(0)
    for code, *values in load_fixture(version).values():
        data = bytearray(base64.b64decode(code) or b"c")
        assert recognize_function([base64.b64encode(data[:-1]).decode(), *values]) is None
        data[generator.randrange(len(data))] = generator.randrange(256)
        recognize_function([base64.b64encode(data).decode(), *values])
