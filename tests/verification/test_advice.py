"""Each config line that the gate prints, pasted into a config."""

import re

import pytest

from converter.common.text import escape_unprintable
from converter.config import load_config
from converter.reporting.formatting import PASTE_INSTRUCTION
from converter.reporting.terminal import print_report
from converter.schemas.finding import Finding
from converter.verification.config_lines import format_class_scores
from tests.verification.scenes import create_detector, perturb_boxes
from tests.verification.test_gate import DETECTIONS, TRUTH, get_failed_checks, run_gate

CONFIG = """\
name: street
model: street.onnx
targets: [rv1126b]
quantize: {method: normal}
postprocess:
  class_scores: {car: 0.5}
verify: {overrule: [color]}
"""


def paste_lines(directory, *lines):
    """Load the config with `lines` appended as a terminal shows them."""
    path = directory / "config.yaml"
    path.write_text(CONFIG + "\n".join(map(escape_unprintable, lines)), "utf-8")
    return load_config(path)


def paste_advice(directory, advice):
    return paste_lines(directory, *re.findall(r"`([^`]+)`", advice))


@pytest.mark.parametrize(
    "name",
    [
        *[
            "traffic light",
            "no",
            "null",
            "~",
            "007",
            "1e3",
            "a: b",
            "{x}",
            "[x]",
            "a,b",
            "#",
            "a #b",
            "*a",
            "<<",
        ],
        *[
            'say "hi"',
            "it's",
            "back\\slash",
            "行人",
            "\N{AUTOMOBILE}",
            "a,\xa0b",
            "a\x85b",
            "a\u2028b",
            "a\tb",
        ],
    ],
)
def test_class_scores_line_keeps_any_name_and_score(tmp_path, name):
    scores = {name: 0.21, "car": 0.9999999}
    assert paste_lines(tmp_path, format_class_scores(scores)).postprocess.class_scores == scores


def test_method_line_selects_tuned(tmp_path):
    advice = get_failed_checks(run_gate(quantized=perturb_boxes(DETECTIONS, 0.05), method="normal"))[
        "drift"
    ].advice
    assert paste_advice(tmp_path, advice).quantize.method == "tuned"


def test_overrule_line_keeps_the_findings_that_are_already_overruled(tmp_path):
    findings = [
        Finding(name="color", verdict="wrong", evidence="Why.", overruled=True),
        Finding(name="masks", verdict="wrong", evidence="Why.", fix="masks: [[0, 1, 2]]\ninput.std: 1"),
    ]
    advice = get_failed_checks(run_gate(findings=findings))["diagnosis"].advice
    config = paste_advice(tmp_path, advice)
    assert (config.verify.overrule, config.masks) == (["color", "masks"], [[0, 1, 2]])


def test_the_terminal_prints_each_fix_as_a_line_that_can_be_appended(tmp_path, capsys):
    findings = [Finding(name="color", verdict="wrong", evidence="Why.", fix="input.color: bgr")]
    detector = create_detector(class_scores={"person": 0.3, "bike": 0.99999})
    report = run_gate(
        DETECTIONS,
        perturb_boxes(DETECTIONS, 0.05),
        TRUTH,
        method="normal",
        findings=findings,
        detector=detector,
    )
    print_report(report)
    config = paste_lines(tmp_path, *capsys.readouterr().out.partition(PASTE_INSTRUCTION)[2].splitlines())
    assert (config.quantize.method, config.input.color, config.verify.overrule) == ("tuned", "bgr", ["color"])
    assert config.postprocess.class_scores == {"person": 0.3, "bike": report.classes[1].at_best_f1.score}
