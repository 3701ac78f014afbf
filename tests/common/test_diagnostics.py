from pathlib import Path

from pydantic import TypeAdapter

from converter.common.diagnostics import Diagnostic


def test_a_diagnostic_takes_its_values_from_the_template_and_round_trips_through_json():
    path, drift = Path("model.onnx"), 1.25
    diagnostic = Diagnostic("drift", t"{path} has drift {drift:.1f}.")
    assert str(diagnostic) == "model.onnx has drift 1.2."
    assert diagnostic.values == {"path": "model.onnx", "drift": 1.25}
    adapter = TypeAdapter(Diagnostic)
    assert adapter.validate_json(adapter.dump_json(diagnostic)) == diagnostic
