"""The parts of a report beside its checks: warnings, skipped classes and tests, and notes."""

from collections.abc import Iterator

from converter.backends.registry import ENGINES
from converter.common.diagnostics import Diagnostic
from converter.common.text import format_names
from converter.config import Verify
from converter.dataset.labels import Labels
from converter.schemas.finding import Finding
from converter.schemas.report import Check, SkippedItems
from converter.targets.methods import METHODS
from converter.verification.class_checks import list_rare_classes
from converter.verification.figures import Metrics
from converter.verification.inputs import VerificationInputs


def generate_warnings(evidence: VerificationInputs) -> Iterator[Diagnostic]:
    if ENGINES[evidence.engine].is_estimate:
        message = (
            "This is an estimate from emulated 8-bit arithmetic: neither the simulator nor an .rknn was run."
        )
        yield Diagnostic("estimate", message)
    if npu := evidence.npu:
        # The compiler fuses and splits layers, so the count cannot tell requested 16-bit layers from others.
        if npu.float_layers and not METHODS[evidence.method].is_float16 and not evidence.mixed_precision:
            yield Diagnostic(
                "float-layers",
                t"This 8-bit build has layers in float or 16 bits, which are slower: {npu.float_layers}.",
            )
        if npu.cpu_layers:
            yield Diagnostic(
                "cpu-layers",
                t"This build has layers that run on the CPU, which are slower: {npu.cpu_layers}.",
            )


def list_skipped_items(
    findings: list[Finding], figures: Metrics, settings: Verify, checks: list[Check]
) -> Iterator[SkippedItems]:
    if unseen := [group.name for group in figures.classes if not group.boxes.float]:
        yield SkippedItems(name="unseen_classes", items=unseen)
    if rare := list_rare_classes(figures.classes, settings.max_mismatch):
        yield SkippedItems(name="rare_classes", items=rare)
    if figures.missed_classes and not any(check.name == "class_recall" and check.failed for check in checks):
        yield SkippedItems(name="missed_classes", items=figures.missed_classes)
    if undecided := [str(finding.name) for finding in findings if finding.verdict == "undecided"]:
        yield SkippedItems(name="undecided_tests", items=undecided)


def generate_notes(
    evidence: VerificationInputs, labels: Labels | None, figures: Metrics
) -> Iterator[Diagnostic]:
    yield from (_wrap_note("build-note", note) for note in evidence.notes)
    if evidence.board:
        yield from (_wrap_note("board-note", note) for note in evidence.board.notes)
    if image_count := evidence.calibration_overlap:
        yield Diagnostic("calibration-overlap", t"Images excluded as calibration images: {image_count}.")
    if box_count := figures.overall.boxes.float - figures.objects:
        message = t"Boxes excluded as duplicates of a counted or calibration object: {box_count:,}."
        yield Diagnostic("duplicate-objects", message)
    if names := [f.name for f in evidence.findings if f.verdict == "wrong" and f.overruled]:
        text = f"Findings that verify.overrule accepts: {', '.join(names)}."
        yield Diagnostic("overruled-findings", text, {"findings": names})
    if labels is None:
        return
    yield from (_wrap_note("label-note", note) for note in labels.notes)
    if image_count := len(evidence.photos) - figures.labeled_image_count:
        message = t"Images that the labels do not cover, counted in drift but not in mAP: {image_count}."
        yield Diagnostic("unlabeled-images", message)
    if classes := [group.name for group in figures.classes if not group.labels]:
        text = f"Classes without a label, excluded from mAP: {format_names(classes)}."
        yield Diagnostic("unlabeled-classes", text, {"classes": classes})


def _wrap_note(code: str, note: Diagnostic | str) -> Diagnostic:
    """Give `code` to a note that has none, such as the config's description or a note in a manifest."""
    return note if isinstance(note, Diagnostic) else Diagnostic(code, note)
