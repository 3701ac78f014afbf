from dataclasses import dataclass

import pytest

import converter
from converter.backends.onnx_runtime import FloatBackend
from converter.backends.registry import ENGINES, EngineSpec


@dataclass(frozen=True)
class PassthroughBackend(FloatBackend):
    """A new engine in one file. It runs the float model, so its drift is zero."""

    name = "passthrough"


@pytest.mark.slow
def test_a_new_engine_needs_one_class_and_one_registration(project, monkeypatch):
    spec = EngineSpec(
        "passthrough", "Passthrough", f"{__name__}:PassthroughBackend", "passthrough", is_estimate=True
    )
    monkeypatch.setitem(ENGINES, spec.name, spec)
    report = converter.verify(project.config, project.out, engine=spec.name)["rv1126b"]
    assert (report.engine, report.drift) == (spec.name, 0)
    assert project.read_json("rv1126b/passthrough/report.json")["engine"] == spec.name
