import pkgutil
import subprocess
import sys

import numpy as np
import pytest

from converter.backends.onnx_runtime import FloatBackend
from converter.backends.process import ToolkitProcesses
from converter.backends.registry import (
    ENGINES,
    EngineArguments,
    EngineSpec,
    find_engine,
    list_detection_engines,
    list_verification_engines,
)
from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.graph.graph import Graph
from converter.graph.node import make_input, make_node
from converter.graph.onnx_io import write_onnx
from converter.runtime.spec import Detector, Preprocessing
from converter.targets import find_target


@pytest.mark.parametrize("name", ENGINES)
def test_each_engine_resolves_to_a_backend_with_its_name(name):
    assert pkgutil.resolve_name(ENGINES[name].backend_class).name == name


def test_an_engine_outside_the_choices_is_rejected():
    with pytest.raises(InputError) as raised:
        find_engine("board", list_detection_engines())
    assert (raised.value.code, raised.value.values) == (ErrorCode.INVALID_OPTION, {"name": "board"})


def test_the_tables_load_no_numpy():
    modules = "converter.backends.registry, converter.targets.methods, converter.targets.latency"
    program = f"import sys, {modules}; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


class NegatingBackend(FloatBackend):
    """A complete new engine, which negates the float model's outputs."""

    name = "negating"

    def open_engine(self, processes):
        engine = super().open_engine(processes)
        return lambda pixels: [-output for output in engine(pixels)]


def test_a_new_engine_needs_one_class_and_one_registration(tmp_path, monkeypatch):
    monkeypatch.setitem(
        ENGINES, "negating", EngineSpec("negating", "Negating", f"{__name__}:NegatingBackend", "negated")
    )
    write_onnx(
        Graph.from_outputs([make_node("Relu", make_input((2, 2), 1))], ["head"]), tmp_path / "model.onnx"
    )
    arguments = EngineArguments(
        target=find_target("rv1126b"),
        detector=Detector(Preprocessing(size_wh=(2, 2), color="gray", mean=(0,), std=(255,)), [], [], [], []),
        float_model=tmp_path / "model.onnx",
        recipe_directory=tmp_path,
        artifact=tmp_path / "model.rknn",
    )
    for choices in (list_verification_engines(), list_detection_engines()):
        backend = find_engine("negating", choices).create_backend(arguments)
        with ToolkitProcesses(tmp_path, tmp_path) as processes:
            (output,) = backend.open_engine(processes)(np.full((2, 2, 1), 255, np.uint8))
        np.testing.assert_allclose(output, -np.ones((1, 1, 2, 2)))
