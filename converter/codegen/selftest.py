"""`board/selftest/`: the synthesized frames of the self-test, and the boxes expected in them."""

from dataclasses import replace
from pathlib import Path

from PIL import Image

from converter.codegen.build import BuildSpec
from converter.codegen.samples import Reference, Sample, Samples
from converter.runtime.detections import Detections
from converter.runtime.postprocessing import postprocess_outputs
from converter.runtime.preprocessing import compute_letterbox
from converter.runtime.spec import Detector

MAX_SCORE_THRESHOLD = 0.3
"""Boxes above this are compared, or above the config's lowest threshold if that is lower."""
SCORE_TOLERANCES: dict[Reference, float] = {"simulator": 0.15, "emulator": 0.25}
"""The maximum difference between a box's scores on the board and in the reference."""
MIN_IOU = 0.7
MIN_PERCENTS: dict[Reference, int] = {"simulator": 85, "emulator": 75}
"""The percentage of each side's boxes that must have a match on the other side."""
MAX_CANDIDATES = 1000
"""Per frame. The program's buffer holds twice as many."""


def write_selftest(build: BuildSpec, samples_path: Path | None, directory: Path) -> None:
    recorded = Samples.load(samples_path) if samples_path else Samples("simulator", [])
    detector, tolerance = build.detector, SCORE_TOLERANCES[recorded.reference]
    candidate_score = max(min(MAX_SCORE_THRESHOLD, *detector.thresholds) - tolerance, build.score_floor)
    candidates = [_decode_sample(sample, detector, candidate_score, iou=1) for sample in recorded.samples]
    # If the candidate list is truncated, only scores that it fully covers are compared.
    candidate_score = max(
        [
            candidate_score,
            *(float(detections.scores[-1]) for detections in candidates if len(detections) == MAX_CANDIDATES),
        ]
    )
    score = min(candidate_score + tolerance, (candidate_score + 1) / 2)

    directory.mkdir(exist_ok=True)
    arrays, frame_entries = "", ""
    for number, (sample, detections) in enumerate(zip(recorded.samples, candidates, strict=True), 1):
        Image.fromarray(sample.rgb).save(directory / f"input{number}.ppm")
        boxes = _decode_sample(sample, detector, score, detector.iou)
        arrays += f"static const y2r_box selftest_boxes_{number}[] = {{\n"
        arrays += _format_box_initializers(boxes) + _format_box_initializers(detections)
        arrays += "    {0, 0, 0, 0, 0, 0, 0}, /* C has no empty arrays. */\n};\n\n"
        frame_entries += f"    {{selftest_boxes_{number}, {len(boxes)}, {len(detections)}}},\n"
    header = f"""\
/* Written by `yolo2rknn quantize`: the boxes expected in the synthesized frames. See program/selftest.h. */
#define SELFTEST_REFERENCE "{recorded.reference}"
#define SELFTEST_SCORE {score!r}
#define SELFTEST_CANDIDATE_SCORE {candidate_score!r}
#define SELFTEST_IOU {detector.iou!r}
#define SELFTEST_SCORE_TOLERANCE {tolerance}f
#define SELFTEST_MIN_IOU {MIN_IOU}f
#define SELFTEST_MIN_PERCENT {MIN_PERCENTS[recorded.reference]}

{arrays}static const selftest_frame SELFTEST_FRAMES[] = {{
{frame_entries}    {{NULL, 0, 0}},
}};
"""
    (directory / "expected.h").write_text(header, encoding="ascii")


def _decode_sample(sample: Sample, detector: Detector, score: float, iou: float) -> Detections:
    height, width = sample.rgb.shape[:2]
    candidate_detector = replace(detector, iou=iou, max_boxes=MAX_CANDIDATES)
    return postprocess_outputs(
        sample.outputs, candidate_detector, compute_letterbox((width, height), detector.input), score
    )


def _format_box_initializers(detections: Detections) -> str:
    """Return one `y2r_box` initializer for each detection."""
    return "".join(
        "    {" + "".join(f"{value:.4f}f, " for value in values) + f"{class_id:.0f}, 0}},\n"
        for *values, class_id in detections.to_rows().tolist()
    )
