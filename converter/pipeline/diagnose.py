"""The stage that tests the config against the float model."""

from dataclasses import dataclass, replace
from functools import partial

from converter.config import Config
from converter.pipeline.context import LabelSource
from converter.pipeline.convert import ConfigView, FloatModel
from converter.pipeline.stage import Stage, StageRunner
from converter.schemas.finding import Finding


@dataclass(frozen=True)
class DiagnosisInputs:
    model: FloatModel
    """With default thresholds."""
    labels: LabelSource
    view: ConfigView


def collect_diagnosis_inputs(config: Config, model: FloatModel, labels: LabelSource) -> DiagnosisInputs:
    view = ConfigView(config, [config.anchors, config.postprocess.scale_xy, config.verify.overrule])
    return DiagnosisInputs(replace(model, detector=model.neutral_detector), labels, view)


def ensure_findings(runner: StageRunner, inputs: DiagnosisInputs) -> list[Finding]:
    """Return the finding of every test, which holds for every target."""
    findings = runner.ensure_value(Stage("findings", partial(_run_tests, inputs)), list[Finding])
    if not any(finding.fix for finding in findings):
        return findings
    from converter.diagnosis.fixes import complete_fixes

    return complete_fixes(findings, inputs.view.config, inputs.model.record.facts)


def _run_tests(inputs: DiagnosisInputs) -> list[Finding]:
    from converter.diagnosis.run import diagnose, list_redundant_tests

    model, config, facts = inputs.model, inputs.view.config, inputs.model.record.facts
    return diagnose(
        model.path,
        model.detector,
        inputs.labels.images,
        inputs.labels.load_labels(model.detector),
        config.verify.overrule,
        config.anchors or facts.anchors,
        list_redundant_tests(config, facts),
    ).findings
