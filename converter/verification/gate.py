"""The checks that a build must pass, each with advice for its failure."""

from collections.abc import Iterable, Iterator, Sequence

from converter.common.diagnostics import Diagnostic
from converter.config import Verify
from converter.runtime.spec import Detector
from converter.schemas.comparison import AccuracyChange
from converter.schemas.finding import Finding
from converter.schemas.report import Check
from converter.verification.checks import (
    check_at_least,
    check_at_most,
    fail_check,
    get_quantization_advice,
    join_advice,
    skip_check,
)
from converter.verification.class_checks import MismatchKind, check_worst_class
from converter.verification.figures import MIN_LABELED_IMAGES, MIN_LABELS, Metrics
from converter.verification.inputs import VerificationInputs
from converter.verification.objects import MIN_OBJECTS, FloatResult, accumulate_objects
from converter.verification.requirements import check_required_classes
from converter.verification.subset_checks import check_class_box_counts, check_image_groups

MAX_COUNT_RATIO = 2
AMPLE_LABELED_IMAGES = 100
"""With fewer, a loss of mAP over the limit fails only if its interval lies above zero."""


def check_agreement(evidence: VerificationInputs, figures: Metrics, settings: Verify) -> Iterator[Check]:
    """Check the quantized model against the float model. With too few objects, checks fail or are skipped."""
    evidence_check = _check_evidence(figures.overall.boxes.float, figures.objects, len(evidence.photos))
    yield evidence_check
    too_few = Diagnostic("too-few-objects", "The float model finds too few objects; add images first.")
    advice = get_quantization_advice(evidence) if evidence_check.passed else too_few
    for check in (
        *_check_overall_agreement(figures, settings, advice),
        check_class_box_counts(evidence, figures, settings, advice),
        *check_image_groups(evidence, figures, settings, advice),
    ):
        yield check if evidence_check.passed or check.failed else skip_check(check, too_few)


def check_float_evidence(
    results: Iterable[FloatResult],
    detector: Detector,
    calibration_thumbnails: Sequence[bytes],
    settings: Verify,
) -> list[Check]:
    """Return the failed ones of `evidence` and `required_classes`. Stop reading `results` once both pass."""
    box_counts: list[int] = []

    def record_box_count(result: FloatResult) -> FloatResult:
        box_counts.append(len(result[0].filter_by_score(detector.thresholds)))
        return result

    failed_checks = [_check_evidence(0, 0, 0)]
    for counts in accumulate_objects(map(record_box_count, results), detector, calibration_thumbnails):
        class_objects = dict(zip(detector.classes, counts.tolist(), strict=True))
        checks = (
            _check_evidence(sum(box_counts), int(counts.sum()), len(box_counts)),
            check_required_classes(settings.required_classes, class_objects),
        )
        if not (failed_checks := [check for check in checks if check.failed]):
            break
    return failed_checks


def _check_evidence(box_count: int, object_count: int, image_count: int) -> Check:
    if not box_count:
        code, message = (
            "no-detections",
            (
                t"The float model found nothing. Add images of the model's classes "
                t"to verify.images, and check input.std, input.color and postprocess.score."
            ),
        )
    elif object_count < MIN_OBJECTS <= box_count or not object_count:
        duplicate_count = box_count - object_count
        code, message = (
            "duplicate-objects",
            (
                t"Of the float model's {box_count:,} boxes, {duplicate_count:,} duplicate an object "
                t"in an earlier or a calibration image. Add other scenes to verify.images."
            ),
        )
    else:
        required_image_count = -(-MIN_OBJECTS * image_count // object_count)
        code, message = (
            "too-few-images",
            (t"Add images to verify.images: it needs about {required_image_count} like these."),
        )
    advice = Diagnostic(code, t"There is too little evidence for a verdict. " + message)
    return check_at_least(
        "evidence", "Distinct objects found in float", object_count, MIN_OBJECTS, "count", advice
    )


def _check_overall_agreement(figures: Metrics, settings: Verify, advice: Diagnostic) -> Iterator[Check]:
    yield check_at_most("drift", "Drift", figures.drift, settings.max_drift, "points", advice)
    overall = figures.overall
    shares: dict[MismatchKind, float] = {"lost": overall.lost, "new": overall.new}
    for kind, percent in shares.items():
        check = check_at_most(
            kind, f"{kind.capitalize()} boxes", percent, settings.max_mismatch, "percent", advice
        )
        if by_class := check_worst_class(figures.classes, kind, settings.max_mismatch, advice):
            yield from (check, by_class)
        else:
            yield skip_check(
                check, Diagnostic("no-confident-boxes", "No box scores clearly above the threshold.")
            )

    # Drift sees only the order of scores, and lost and new only confident boxes. Where few boxes are
    # confident, all three would pass a model that shows nothing on the board, or a flood.
    counts = overall.objects or overall.boxes
    ratio = max(counts.float, counts.int8, 1) / max(min(counts.float, counts.int8), 1)
    message = (
        t"The float model finds {counts.float} objects and the quantized one {counts.int8}. "
        t"If most scores lie near the threshold, lower postprocess.score."
    )
    advice = join_advice(Diagnostic("object-count-changed", message), advice)
    yield check_at_most("box_count", "Change in the number of boxes", ratio, MAX_COUNT_RATIO, "times", advice)


def check_emulator_run(evidence: VerificationInputs, figures: Metrics, settings: Verify) -> Check:
    """Combine the agreement checks of the emulator's run over all images into one check."""
    failed = [check for check in check_agreement(evidence, figures, settings) if check.failed]
    failures = " ".join(check.failure for check in failed)
    cause = Diagnostic("emulator-failed", failures, {"checks": [check.name for check in failed]})
    title = f"Checks that the emulator fails on all {len(evidence.photos):,} images"
    return check_at_most(
        "emulator", title, len(failed), 0, "count", join_advice(cause, get_quantization_advice(evidence))
    )


def check_accuracy(evidence: VerificationInputs, figures: Metrics, settings: Verify) -> Iterator[Check]:
    """Check the mAP of both models against the labels."""
    ap, label_count, min_map50 = figures.overall.ap, figures.overall.labels, settings.min_map50
    if ap is None or figures.map_lost is None:
        advice = Diagnostic(
            "no-labels", "No verified image has a label. Label some that are not calibration images."
        )
        check = check_at_least("labels", "Float mAP50", 0, min_map50, "points", advice)
        yield check if check.failed else skip_check(check, advice)
        return

    advice = Diagnostic(
        "low-float-map",
        "The float model's mAP50 is below verify.min_map50, or the labels do not match the model. "
        "Run `yolo2rknn diagnose`, and check verify.labels, verify.class_map and the order of classes.",
    )
    float_check = check_at_least("labels", "Float mAP50", ap.float.map50, min_map50, "points", advice)
    requantize = get_quantization_advice(evidence)
    advice = (
        Diagnostic(advice.code, "Fix the float model's mAP50 first.") if float_check.failed else requantize
    )
    quantized_check = check_at_least(
        "min_map50", "Quantized mAP50", ap.int8.map50, min_map50, "points", advice
    )
    drop = check_at_most(
        "map_drop", "mAP50-95 lost", figures.map_lost, settings.max_map_drop, "points", requantize
    )

    interval, image_count = figures.map_lost_interval, figures.nonempty_image_count
    if interval is None or image_count < MIN_LABELED_IMAGES or label_count < MIN_LABELS:
        message = (
            f"mAP needs {MIN_LABELS} labels on {MIN_LABELED_IMAGES} images or more, "
            f"and there are {label_count} on {image_count}."
        )
        reason = Diagnostic(
            "too-few-labels", message, {"label_count": label_count, "image_count": image_count}
        )
        for check in (float_check, quantized_check):
            yield check if check.failed and label_count >= MIN_LABELS else skip_check(check, reason)
        yield skip_check(drop, reason)
        return
    yield from (float_check, quantized_check)
    if ap.float.map50_95 <= settings.max_map_drop:
        template = t"Float mAP50-95 is {ap.float.map50_95:.2f}, so no loss can exceed verify.max_map_drop."
        drop = skip_check(drop, Diagnostic("cannot-fail", template))
    if drop.failed and interval[0] <= settings.max_map_drop:
        reason = Diagnostic(
            "not-significant", t"On {image_count} images this may be chance; label more images."
        )
        if image_count < AMPLE_LABELED_IMAGES and interval[0] <= 0:
            drop = skip_check(drop, reason)
        else:
            drop = fail_check(drop, join_advice(requantize, reason))
    yield drop


def check_baseline(change: AccuracyChange) -> Check:
    message = (
        f"{change.reason} `yolo2rknn compare` shows what changed. "
        "To accept this build, remove verify.baseline for one run."
    )
    advice = Diagnostic("worse-than-baseline", message, {"worse_in": change.worse_in})
    check = check_at_most(
        "baseline", "Measures clearly below the baseline", len(change.worse_in), 0, "count", advice
    )
    return skip_check(check, Diagnostic("not-comparable", change.reason)) if change.worse is None else check


def skip_checks_without_input(settings: Verify, has_labels: bool, has_baseline: bool) -> Iterator[Check]:
    """Yield, as skipped, the checks that `settings` requests but whose input is missing."""
    if "min_map50" in settings.model_fields_set and not has_labels:
        reason = Diagnostic("no-labels", "verify.min_map50 needs verify.labels.")
        yield skip_check(
            check_at_least("min_map50", "Quantized mAP50", 0, settings.min_map50, "points", reason), reason
        )
    if settings.baseline and not has_baseline:
        check = check_baseline(AccuracyChange(worse=None, reason="", same_photos=None))
        yield skip_check(check, Diagnostic("no-baseline", "There is no baseline yet."))


def check_findings(findings: list[Finding]) -> Check:
    """Check that no finding fails. Undecided findings do not count."""
    decided = [finding for finding in findings if finding.verdict != "undecided"]
    failed = [finding for finding in findings if finding.fails]
    # The line replaces the config's, so it repeats the findings that are already overruled.
    names = ", ".join(finding.name for finding in findings if finding.fails or finding.overruled)
    message = " ".join(map(_describe_finding, failed))
    message += f" To accept the config as it is, set `verify.overrule: [{names}]`"
    values = {
        "findings": [finding.name for finding in failed],
        "config_lines": [line for finding in failed for line in (finding.fix or "").splitlines()],
    }
    title, advice = (
        f"Config tests failed, of {len(decided)} decided",
        Diagnostic("wrong-config", message, values),
    )
    check = check_at_most("diagnosis", title, len(failed), 0, "count", advice)
    if not decided:
        return skip_check(check, Diagnostic("undecided", "Every test of the config is undecided."))
    if all(finding.overruled for finding in decided):
        return skip_check(check, Diagnostic("overruled", "verify.overrule names every decided test."))
    return check


def _describe_finding(finding: Finding) -> str:
    """Return the evidence, with each config line of the fix in backticks."""
    lines = " and ".join(f"`{line}`" for line in (finding.fix or "").splitlines())
    return f"{finding.name}: {finding.evidence}" + (f" Set {lines}." if lines else "")


def check_finite_outputs(non_finite_count: int) -> Check:
    message = (
        "A model gave NaN or infinity. Check input.mean and input.std, and that training did not diverge."
    )
    advice = Diagnostic("not-finite", message)
    return check_at_most("finite", "Boxes and heads with NaN", non_finite_count, 0, "count", advice)
