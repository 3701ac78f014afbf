"""The entries of a config that diagnosis measures on the user's images."""

import logging
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from converter.common.errors import InputError, translate_system_errors
from converter.config import FILL_IN, Config
from converter.config.schema import FindingName
from converter.dataset.frames import find_images_and_frames
from converter.dataset.images import ImageFile
from converter.diagnosis.anchors import Anchors
from converter.diagnosis.masks import FOREIGN_ANCHORS
from converter.diagnosis.preprocessing import simplify_channel_values
from converter.diagnosis.run import ANCHOR_TESTS, Diagnosis, diagnose, list_redundant_tests
from converter.diagnosis.sizes import fit_size_to_images
from converter.frontends.describe import describe_detector
from converter.frontends.export import export_onnx
from converter.runtime.heads import get_head_format
from converter.scaffold.draft import Draft, DraftEntry
from converter.scaffold.entries import MASKS_COMMENT, MEASURE_HINT, create_size_entries
from converter.schemas.conversion import ModelFacts

log = logging.getLogger(__name__)


def measure_draft(
    draft: Draft,
    to_config: Callable[[Draft], Config],
    facts: ModelFacts,
    source: Path,
    has_anchors: bool,
    can_resize: bool,
) -> Draft:
    """Return `draft` with the values that the images or the video at `source` determine."""
    model_wh = draft["input.width"].value, draft["input.height"].value
    with translate_system_errors(), tempfile.TemporaryDirectory(prefix="yolo2rknn-") as scratch:
        images = find_images_and_frames(source, Path(scratch), "--images")
        if can_resize and (fitted_wh := fit_size_to_images(images, model_wh, max(facts.strides))):
            resized = draft | create_size_entries(facts, model_wh, None, fitted_wh)
            with suppress(InputError):  # A few networks work at their original size only.
                return _apply_diagnosis(resized, to_config(resized), images, has_anchors, Path(scratch))
        return _apply_diagnosis(draft, to_config(draft), images, has_anchors, Path(scratch))


def _apply_diagnosis(
    draft: Draft, config: Config, images: list[ImageFile], has_anchors: bool, scratch: Path
) -> Draft:
    """An undecided test leaves its value unchanged, and adds its evidence to the comment."""
    onnx = scratch / "model.onnx"
    facts = export_onnx(config, Path(config.model), onnx, scratch).facts
    detector, skipped_tests = describe_detector(config, facts), list_redundant_tests(config, facts)
    if not has_anchors or facts.decode_read:  # A config cannot change the anchors of a graph's decode.
        skipped_tests += ANCHOR_TESTS
    result = diagnose(onnx, detector, images, anchors=config.anchors, skipped_tests=skipped_tests)
    findings, corrected, draft = {f.name: f for f in result.findings}, result.detector, dict(draft)
    if findings["stability"].fails:
        log.warning("The model looks untrained, and `build` will fail. %s", findings["stability"].evidence)

    measurements: list[tuple[FindingName, str, object]] = [
        ("color", "input.color", corrected.input.color),
        ("std", "input.mean", simplify_channel_values(corrected.input.mean)),
        ("objectness_only", "postprocess.objectness_only", corrected.objectness_only),
        ("head", "head", corrected.head_format),
        ("masks", "masks", result.anchors.masks),
    ]
    for name, key, value in measurements:
        if (finding := findings.get(name)) and finding.verdict == "undecided":
            comment = draft[key].comment.replace(
                MEASURE_HINT, f"The images do not decide it. {finding.evidence}"
            )
            draft[key] = replace(draft[key], comment=comment)
        elif finding:
            draft[key] = DraftEntry(value, f"Measured. {finding.evidence}")
    if findings["std"].verdict != "undecided":
        draft["input.std"] = DraftEntry(simplify_channel_values(corrected.input.std))
    if "head" in findings and findings["head"].fails:
        head_format, scale_xy = get_head_format(corrected.head_format), corrected.heads[0].scale_xy
        draft["input.pad"] = DraftEntry(head_format.training_input["pad"])
        draft["postprocess.scale_xy"] = DraftEntry(None if scale_xy == head_format.scale_xy else scale_xy)
    if "masks" in findings:
        draft |= _correct_anchor_entries(draft, result, Anchors.from_detector(detector, config.anchors))
    return draft


def _correct_anchor_entries(draft: Draft, result: Diagnosis, configured: Anchors) -> Draft:
    masks, scale = (next(f for f in result.findings if f.name == name) for name in ("masks", "anchor_scale"))
    if masks.code == FOREIGN_ANCHORS:
        return {
            "anchors": DraftEntry(FILL_IN, f"Use those of training, not the ones given. {masks.evidence}"),
            "masks": DraftEntry(FILL_IN, MASKS_COMMENT, configured.masks),
        }
    if scale.fails:
        comment = f"The anchors given do not fit, so they were rescaled. {scale.evidence}"
        log.warning("%s Check them against those of training.", comment)
        return {"anchors": DraftEntry(result.anchors.sizes_wh, comment)}
    if scale.verdict == "right" and list(configured.sizes_wh) != draft["anchors"].value:
        return {"anchors": DraftEntry(configured.sizes_wh, f"Small, but in pixels. {scale.evidence}")}
    return {}
