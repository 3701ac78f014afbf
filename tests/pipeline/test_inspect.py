import json
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from converter.api.inspect import inspect
from converter.cli import app
from converter.graph import layers
from converter.graph.graph import Graph
from converter.graph.node import make_input, make_node
from converter.graph.onnx_io import write_onnx
from converter.schemas.label import Label
from tests.projects import assert_cli_error


def run_inspect(*arguments):
    return CliRunner().invoke(app, ["inspect", *map(str, arguments)])


def write_small_model(path, *operators):
    """3x3 and then 1x1 convolutions, to 8 and then 18 channels on 8x4 cells."""
    rng = np.random.default_rng(0)
    x = layers.make_conv(
        make_input((64, 32)), rng.normal(size=(8, 3, 3, 3)).astype("f"), strides=(8, 8), pads=(1, 1, 1, 1)
    )
    for operator in operators:
        x = make_node(operator, x)
    head = layers.make_conv(x, rng.normal(size=(18, 8, 1, 1)).astype("f"))
    write_onnx(Graph.from_outputs([head], ["head_0"]), path)
    return path


def test_a_source_model(tmp_path):
    model = inspect(write_small_model(tmp_path / "m.onnx", "Relu"))
    assert (model.format, model.size_wh, model.strides, model.channels) == ("ONNX", (64, 32), [8], [18])
    assert model.multiply_adds == 32 * (8 * 27 + 18 * 8) and model.parameters == 8 * 28 + 18 * 9
    assert model.operators == {"Conv": 2, "Relu": 1} and model.npu_lacks == [] and len(repr(model)) < 80
    assert json.loads(run_inspect(model.file, "--json").stdout)["multiply_adds"] == model.multiply_adds


def test_what_each_kind_of_chip_lacks(tmp_path):
    lines = run_inspect(
        write_small_model(tmp_path / "m.onnx", "Selu", "Softplus", "Selu")
    ).stdout.splitlines()
    selu, softplus = (line for line in lines if line.startswith("NPU lacks"))
    assert "Selu (2 layers)" in selu and "RV1126B" in selu and "original RV1126" in softplus


@pytest.mark.slow
def test_our_file_says_the_same_with_and_without_its_manifest(built_project, tmp_path):
    path = built_project.out / "rv1126b/demo.rknn"
    beside, alone = inspect(path), inspect(shutil.copy(path, tmp_path))
    assert (beside.passed, alone.passed, alone.manifest) == (True, None, None)
    assert beside.model_dump(include=set(Label.model_fields)) == alone.model_dump(
        include=set(Label.model_fields)
    )
    manifest = built_project.read_json("rv1126b/manifest.json")
    assert (alone.key, alone.target, alone.classes) == (manifest["key"], "rv1126b", manifest["classes"])
    assert all(
        word in run_inspect(alone.file).stdout for word in (alone.key, "rv1126b", "anchors", *alone.classes)
    )

    path.write_bytes(path.read_bytes() + b"\0")
    changed = inspect(path)
    assert changed.passed is None and "is not used" in changed.notes[0]


def test_a_file_of_the_first_release_a_foreign_files_and_none(tmp_path):
    path = tmp_path / "m.rknn"
    path.write_bytes(b"RKNN\0J\0yolo2rknn " + b"ab" * 32 + b"\0")
    assert "ab" * 32 in run_inspect(path).stdout and "only its build key" in run_inspect(path).stdout
    path.write_bytes(b"RKNN\0rv1126b\0ONNX")
    assert json.loads(run_inspect(path, "--json").stdout) == {"file": str(path), "ours": False}
    assert "no sign" in run_inspect(path).stdout and "rv1126b" not in run_inspect(path).stdout
    path.write_bytes(b"")
    assert assert_cli_error(run_inspect(path), 2, "is empty") and assert_cli_error(
        run_inspect(tmp_path / "gone.rknn"), 2, "gone.rknn"
    )
