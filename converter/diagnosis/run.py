"""The tests in order. Each works with the fixes found before it, so that one mistake gives one finding."""

import logging
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from converter.config.schema import Config, FindingName
from converter.dataset.images import ImageFile
from converter.dataset.labels import Labels
from converter.diagnosis.anchor_scale import check_anchor_scale
from converter.diagnosis.anchors import Anchors
from converter.diagnosis.head import check_head, list_alternative_decodes
from converter.diagnosis.label_checks import run_label_geometry_test, run_resize_and_class_tests
from converter.diagnosis.masks import FOREIGN_ANCHORS, check_masks
from converter.diagnosis.objectness import check_objectness_only
from converter.diagnosis.preprocessing import check_color, check_std
from converter.diagnosis.resize import swap_resize_mode
from converter.diagnosis.sampler import Sampler
from converter.diagnosis.stability import check_stability
from converter.runtime.heads import get_head_format
from converter.runtime.spec import Detector
from converter.schemas.conversion import ModelFacts
from converter.schemas.finding import Finding

log = logging.getLogger(__name__)

ANCHOR_TESTS: list[FindingName] = ["masks", "head_order", "anchor_scale"]
_LABEL_TESTS: list[FindingName] = ["label_geometry", "resize", "class_ids"]


@dataclass
class Diagnosis:
    """The findings, and the settings with each label-free fix that was not overruled."""

    detector: Detector
    anchors: Anchors
    overrule: Collection[str] = ()
    findings: list[Finding] = field(default_factory=list)

    def add_findings(self, findings: list[Finding], corrected: Detector | Anchors | None = None) -> None:
        overruled = [f.name for f in findings if f.verdict == "wrong" and f.name in self.overrule]
        self.findings += [f.model_copy(update={"overruled": f.name in overruled}) for f in findings]
        if overruled or not corrected:
            return
        if isinstance(corrected, Anchors):
            self.anchors, self.detector = corrected, corrected.apply_to(self.detector)
        else:
            self.detector = corrected

    def skip_tests(self, names: Iterable[FindingName], failed_test: FindingName) -> None:
        message = t"Not tested, since {failed_test} failed."
        self.findings += [Finding.from_evidence(name, "undecided", "skipped", message) for name in names]


def list_redundant_tests(config: Config, facts: ModelFacts) -> list[FindingName]:
    """Return the tests whose answer the model file determines."""
    return ["head"] if facts.head and not config.postprocess.scale_xy else []


def diagnose(
    model: Path,
    detector: Detector,
    images: Sequence[ImageFile],
    labels: Labels | None = None,
    overrule: Collection[str] = (),
    anchors: Sequence[tuple[float, float]] | None = None,
    skipped_tests: Collection[FindingName] = (),
) -> Diagnosis:
    """Run each test that applies on a fixed sample of `images`.

    `model` is the canonical ONNX, and `anchors` is the config's whole list. `skipped_tests` may name `head`,
    and all of ANCHOR_TESTS together.
    """
    log.info("Testing the config against the float model")
    labeled_names = {name for name, boxes in labels.boxes.items() if len(boxes)} if labels else ()
    sampler = Sampler(model, detector, images, labeled_names)
    result = Diagnosis(detector, Anchors.from_detector(detector, anchors), overrule)
    head_format = get_head_format(detector.head_format)
    is_applicable: dict[FindingName, bool] = {
        "color": detector.input.color != "gray",
        "head": bool(list_alternative_decodes(detector)) and "head" not in skipped_tests,
        **dict.fromkeys(ANCHOR_TESTS, head_format.uses_anchors and "masks" not in skipped_tests),
        **dict.fromkeys(_LABEL_TESTS, labels is not None),
    }

    result.add_findings(*check_std(sampler, result.detector))
    can_skip_class_loss = head_format.uses_anchors and head_format.has_objectness
    if can_skip_class_loss and len(detector.source_classes) == 1 and not detector.objectness_only:
        result.add_findings(*check_objectness_only(sampler, result.detector))
    result.add_findings([check_stability(sampler, result.detector)])
    if result.findings[-1].fails:
        result.skip_tests(filter(is_applicable.get, is_applicable), "stability")
        return result
    if is_applicable["color"]:
        result.add_findings(*check_color(sampler, result.detector))
    if is_applicable["head"]:
        result.add_findings(*check_head(sampler, result.detector))
    if is_applicable["masks"]:
        # Labels at another scale would be mistaken for anchors at another scale.
        geometry = labels and run_label_geometry_test(sampler, result.detector, labels, boxes_are_final=False)
        _check_anchors(sampler, result, None if geometry and geometry.fails else labels)
    if labels:
        boxes_are_final = not any(f.fails and f.code == FOREIGN_ANCHORS for f in result.findings)
        result.add_findings([run_label_geometry_test(sampler, result.detector, labels, boxes_are_final)])
        if result.findings[-1].fails:
            result.skip_tests(["resize", "class_ids"], "label_geometry")
        else:
            result.add_findings(run_resize_and_class_tests(sampler, result.detector, labels))
    return result


def _check_anchors(sampler: Sampler, result: Diagnosis, labels: Labels | None) -> None:
    # Anchors in grid cells have another unit in each head, which `check_masks` would report as a wrong mask.
    if is_scale_first := result.anchors.can_be_in_cells([head.stride for head in result.detector.heads]):
        result.add_findings(*_check_scale(sampler, result, labels))
    result.add_findings(*check_masks(sampler, result.detector, result.anchors))
    if is_scale_first:
        return
    if result.findings[-1].code == FOREIGN_ANCHORS:
        result.skip_tests(["anchor_scale"], "masks")
    else:
        result.add_findings(*_check_scale(sampler, result, labels))


def _check_scale(sampler: Sampler, result: Diagnosis, labels: Labels | None) -> tuple[list[Finding], Anchors]:
    """Distorted objects also get boxes of the wrong size, so the one mistake may be `resize` instead."""
    findings, corrected = check_anchor_scale(sampler, result.detector, result.anchors, labels)
    if labels and findings[0].fails:
        swapped = swap_resize_mode(result.detector)
        retried, anchors = check_anchor_scale(sampler.with_detector(swapped), swapped, result.anchors, labels)
        if not retried[0].fails and run_resize_and_class_tests(sampler, result.detector, labels)[0].fails:
            return retried, anchors
    return findings, corrected
