"""Evaluation of all checks, from both models' detections to a report."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import Any

from converter.common.diagnostics import Diagnostic
from converter.common.text import escape_unprintable
from converter.config import Verify
from converter.dataset.labels import Labels
from converter.metrics.agreement import drop_non_finite
from converter.runtime.detections import Detections
from converter.schemas.comparison import AccuracyChange
from converter.schemas.manifest import InputTensor, Photos
from converter.schemas.report import Check, EmulatorFigures, Report
from converter.verification import gate
from converter.verification.comparison import compare_accuracy
from converter.verification.figures import Metrics, compute_metrics
from converter.verification.index import index_images
from converter.verification.inputs import VerificationInputs
from converter.verification.label_checks import check_class_rates, check_quantization_loss
from converter.verification.notes import generate_notes, generate_warnings, list_skipped_items
from converter.verification.pairing import pair_builds
from converter.verification.requirements import check_frame_time, check_required_classes
from converter.verification.stored_build import StoredBuild

MAX_SNR_DB = 200.0
"""Stands for a tensor without error, since JSON has no infinity."""


def evaluate_checks(evidence: VerificationInputs, labels: Labels | None, settings: Verify) -> Report:
    """Measure the quantized model against the float one, and apply the gate.

    Where a slow simulator ran only some images, the emulator must pass on all of them too. The checks against
    labels and against a baseline are then the emulator's, since a few images give no steady mAP.
    """
    evidence, figures, invalid = _measure_run(evidence, labels, settings)
    checks = list(gate.check_agreement(evidence, figures, settings))
    full_run, full_figures, emulator = evidence, figures, None
    if evidence.emulated:
        full_run, full_figures, _ = _measure_run(evidence.emulated, labels, settings)
        emulator = _create_emulator_figures(full_run, full_figures)
        checks.append(gate.check_emulator_run(full_run, full_figures, settings))

    accuracy = list(gate.check_accuracy(full_run, full_figures, settings)) if labels else []
    if full_figures.label_counts:
        accuracy += [
            *check_class_rates(full_figures, full_run.detector.class_scores),
            check_quantization_loss(full_run, full_figures, settings),
        ]
    if required := settings.required_classes:
        accuracy.append(
            check_required_classes(required, full_figures.class_objects, full_figures.missed_classes)
        )
    change = None
    if evidence.baseline:
        change = _compare_with_baseline(
            evidence.baseline, full_run, labels, _create_report(full_run, full_figures, settings)
        )
        accuracy.append(gate.check_baseline(change))
    checks += _mark_as_emulated(accuracy) if emulator else accuracy
    checks += gate.skip_checks_without_input(settings, labels is not None, change is not None)
    if settings.max_frame_time_ms:
        checks.append(check_frame_time(settings.max_frame_time_ms, evidence.npu, evidence.board))
    if evidence.findings:
        checks.append(gate.check_findings(evidence.findings))
    if invalid:
        checks.append(gate.check_finite_outputs(invalid))

    warnings = list(generate_warnings(evidence))
    notes = [
        *generate_notes(evidence, labels, figures),
        *(Diagnostic("baseline-note", f"Baseline: {note}") for note in (change.notes if change else ())),
    ]
    verdict = {
        "passed": not any(check.failed for check in checks),
        "checks": checks,
        "not_judged": list(list_skipped_items(evidence.findings, full_figures, settings, checks)),
        "warnings": list(map(str, warnings)),
        "notes": [escape_unprintable(str(note)) for note in notes],
        "diagnostics": [*warnings, *map(_escape_diagnostic, notes)],
        "emulator": emulator,
        "baseline": change,
    }
    return _create_report(evidence, figures, settings).model_copy(update=verdict)


def _escape_diagnostic(note: Diagnostic) -> Diagnostic:
    """Escape the undecodable bytes of file names, which report.json cannot hold."""

    def escape_value(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(escape_value, value))
        return escape_unprintable(value) if isinstance(value, str) else value

    values = {name: escape_value(value) for name, value in note.values.items()}
    return Diagnostic(note.code, escape_unprintable(str(note)), values)


def _measure_run(
    evidence: VerificationInputs, labels: Labels | None, settings: Verify
) -> tuple[VerificationInputs, Metrics, int]:
    evidence, invalid = _drop_non_finite_results(evidence)
    truth = labels.get_boxes(evidence.photos) if labels else None
    return evidence, compute_metrics(evidence, truth, settings.score_floor), invalid


def _create_report(evidence: VerificationInputs, figures: Metrics, settings: Verify) -> Report:
    """Return a report with the metrics, but without checks or a verdict."""
    detector = evidence.detector
    return Report(
        passed=False,
        checks=[],
        name=evidence.name,
        target=evidence.target,
        engine=evidence.engine,
        method=evidence.method,
        head=detector.head_format,
        input=InputTensor.of(detector.input),
        model_files=evidence.model_files,
        artifact_sha256=evidence.artifact_sha256,
        drift=figures.drift,
        lost=round(figures.overall.lost, 4),
        new=round(figures.overall.new, 4),
        map=figures.overall.ap,
        map_lost=figures.map_lost,
        map_lost_interval=figures.map_lost_interval,
        npu=evidence.npu,
        mixed_precision=evidence.mixed_precision,
        board=evidence.board,
        photos=len(evidence.photos),
        labelled_photos=figures.labeled_image_count,
        calibration_overlap=evidence.calibration_overlap,
        score=detector.score,
        class_scores=detector.class_scores,
        score_floor=settings.score_floor,
        boxes=figures.overall.boxes,
        objects=figures.objects,
        image_groups={
            name: list(compress(evidence.digests, mask)) for name, mask in figures.image_masks.items()
        },
        findings=evidence.findings,
        classes=figures.classes,
        sizes=figures.sizes,
        head_errors=evidence.head_errors,
        layer_errors=evidence.layer_errors,
        disagreements=figures.disagreements,
        curves=figures.curves,
    )


def _create_emulator_figures(evidence: VerificationInputs, figures: Metrics) -> EmulatorFigures:
    overall = figures.overall
    return EmulatorFigures(
        photos=len(evidence.photos),
        drift=figures.drift,
        lost=round(overall.lost, 4),
        new=round(overall.new, 4),
        map=overall.ap,
    )


def _mark_as_emulated(checks: list[Check]) -> Iterator[Check]:
    for check in checks:
        source = "all images" if check.name == "labels" else "emulator, all images"
        yield check.model_copy(update={"title": f"{check.title} ({source})"})


def _compare_with_baseline(
    baseline: StoredBuild, evidence: VerificationInputs, labels: Labels | None, report: Report
) -> AccuracyChange:
    index = index_images(evidence, labels)
    pairs = zip(index.photos, evidence.quantized, strict=True)
    detections_by_id = {image.image_id: boxes for image, boxes in pairs if image.image_id is not None}
    build = StoredBuild(
        report, Photos.of(p.sha256 for p in index.photos), index, detections_by_id, index.category_ids
    )
    return compare_accuracy(baseline, build, pair_builds(baseline, build))


def _drop_non_finite_results(evidence: VerificationInputs) -> tuple[VerificationInputs, int]:
    """Drop the boxes and heads that contain NaN or infinity. Return the rest, and the number dropped."""

    def count_detections(images: list[Detections]) -> int:
        return sum(map(len, images))

    heads = [
        head
        for head in evidence.head_errors
        if all(math.isfinite(value or 0) for value in (head.cosine, head.mean_error, head.max_error))
    ]
    layers = [
        layer.model_copy(update={"snr_db": min(max(layer.snr_db, -MAX_SNR_DB), MAX_SNR_DB)})
        for layer in evidence.layer_errors
        if not math.isnan(layer.snr_db) and math.isfinite(layer.share)
    ]
    reference, quantized = (
        [drop_non_finite(detections) for detections in model]
        for model in (evidence.reference, evidence.quantized)
    )
    dropped = count_detections(evidence.reference + evidence.quantized) - count_detections(
        reference + quantized
    )
    clean = replace(
        evidence, reference=reference, quantized=quantized, head_errors=heads, layer_errors=layers
    )
    return clean, dropped + len(evidence.head_errors) - len(heads)
