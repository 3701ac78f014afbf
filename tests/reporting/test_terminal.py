import hashlib
import io
import subprocess
import sys

import pytest

from converter.cli.console import run_verification
from converter.reporting.terminal import print_report
from converter.schemas.npu import Milliseconds, Npu
from tests.reporting.names import ESCAPED_NAME
from tests.verification.scenes import CLASSES, create_detector, generate_scenes
from tests.verification.test_gate import run_gate


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_the_longest_passing_summary_fits_in_12_lines_of_110_characters(tmp_path, capsys):
    truth, detections = generate_scenes(12)
    time = Milliseconds(estimate=20, low=15, high=26, basis="A long basis. " * 20)
    report = run_gate(
        detections,
        detections,
        [truth[0], *[None] * 11],
        {"max_drift": 100, "max_mismatch": 100, "baseline": "absent"},
        engine="emulator",
        detector=create_detector([*CLASSES, *(f"unseen {index}" for index in range(80))]),
        npu=Npu(cycles=1, float_layers=1, cpu_layers=1, milliseconds=time),
        notes=["A note."] * 20,
        artifact_sha256=hashlib.sha256(b"model").hexdigest(),
    )
    (passed := tmp_path / "passed/street-rv1126b").mkdir(parents=True)

    def print_output(artifact, verbose=False):
        (passed / "street.rknn").write_bytes(artifact)
        run_verification(lambda: {"rv1126b": report}, tmp_path, verbose, as_json=False)
        return capsys.readouterr().out.replace(str(tmp_path), "OUT").splitlines()

    lines = print_output(b"model")
    assert len(lines) == 12 and max(map(len, lines)) <= 110
    assert lines[0] == "PASSED (ESTIMATE): street for rv1126b"
    assert lines[-2:] == [
        "Passed build: OUT/passed/street-rv1126b",
        "Report: OUT/rv1126b/estimate/report.html",
    ]
    for text in (
        "Drift 0.00",
        "mAP50 100.00 to 100.00",
        "20.0 ms",
        "Skipped checks (",
        "unseen classes (80)",
    ):
        assert text in "\n".join(lines)
    assert print_output(b"an earlier model") == lines[:-2] + lines[-1:]
    lines = print_output(b"model", verbose=True)
    assert lines.count("Note: A note.") == 20
    assert sum(line.endswith(("  ok", "  skipped")) for line in lines) == len(report.checks)


@pytest.mark.parametrize("kind", [io.StringIO, Terminal])
def test_a_failure_gives_value_limit_and_advice_and_names_stay_text(odd, kind, monkeypatch):
    monkeypatch.setenv("COLUMNS", "500")
    monkeypatch.setenv("TERM", "xterm")
    print_report(odd[0], file := kind())
    text = file.getvalue()
    assert f"FAILED: {ESCAPED_NAME} for rv1126b" in text
    assert f"Drift: {odd[0].drift:.2f}, but must be at most 25." in text
    assert f"Check that the calibration images show {ESCAPED_NAME}" in text
    assert "\x1b[2J" not in text
    assert ("\x1b[" in text) == (kind is Terminal)


def test_an_ascii_stream_takes_any_name(odd):
    print_report(odd[0].model_copy(update={"name": "街"}), file := io.TextIOWrapper(io.BytesIO(), "ascii"))
    file.seek(0)
    assert file.readline() == "FAILED: \\u8857 for rv1126b\n"


def test_printing_a_stored_report_imports_nothing_heavy():
    code = "import sys, converter.reporting.terminal, converter.dataset.labels; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "PIL", "rich", "jinja2"} & set(loaded.split())
