"""The recorded results of `benchmarks.accuracy`: rknn-toolkit2 2.5.0's simulator, for the RV1126B.

tests/test_real_data.py derives its limits from this table, and `python -m benchmarks.accuracy_baselines`
prints it for docs/benchmarks.md. Drift and mAP are in points.
"""

import math
import statistics
from dataclasses import dataclass

BASELINE_RESIZE = {"resize": "letterbox", "pad": 128}
"""The `input` settings of BASELINES, which were measured on Python 3.11."""
SUBSET_STEP = 3
"""The subset is every third of the 447 validation images, in order of file name."""
MAP_TOLERANCE = 0.1
"""For the float mAP50-95, which has differed by up to 0.02 between machines."""
_SIGMA_COUNT = 3


@dataclass(frozen=True)
class Baseline:
    """The results of one model on all 447 validation images."""

    title: str
    normal_drift: float
    """With Rockchip's `normal`."""
    mmse_drift: float | None
    tuned_drifts: tuple[float, float, float]
    """One for each draw of calibration images."""
    float_map50_95: float
    cycles: int
    float_layer_count: int = 0


@dataclass(frozen=True)
class SubsetBaseline:
    """The results of one model on the subset, with `tuned` and all 100 calibration images."""

    tuned_drift: float
    float_map50_95: float
    cycles: int


BASELINES = {
    "tiny": Baseline("YOLOv3-tiny", 18.2, 15.0, (2.2, 2.6, 2.4), 17.99, 4_513_573),
    "checkpoint": Baseline("Checkpoint", 20.0, 14.7, (5.9, 4.7, 6.6), 10.37, 2_899_890),
    "darknet": Baseline("Darknet", 37.6, 30.1, (12.6, 11.0, 11.6), 10.84, 2_876_759),
    "yolov5n": Baseline("YOLOv5n", 8.4, 12.9, (5.8, 6.4, 4.7), 28.28, 5_861_785),
    "yolox": Baseline("YOLOX-Nano", 80.8, 61.8, (8.7, 10.2, 10.3), 26.77, 3_438_744, float_layer_count=3),
    "yolov8n": Baseline("YOLOv8n", 5.3, 8.1, (2.9, 2.8, 3.1), 36.74, 7_650_195),
    "yolo11n": Baseline("YOLO11n", 12.2, None, (3.0, 3.3, 3.0), 38.45, 7_363_262),
}
SUBSET_BASELINES = {
    ("yolov5n", 640): SubsetBaseline(5.30, 28.32, BASELINES["yolov5n"].cycles),
    ("yolov8n", 640): SubsetBaseline(2.44, 36.90, BASELINES["yolov8n"].cycles),
    ("yolov8n", 320): SubsetBaseline(2.88, 26.86, 2_096_431),
    ("yolo11n", 640): SubsetBaseline(3.89, 36.21, BASELINES["yolo11n"].cycles),
}
"""By model and input side."""


def compute_drift_tolerance(image_step: int = 1) -> float:
    """Return the relative change in drift that noise explains, on every `image_step`-th image.

    It is three times the draws' relative standard deviation. That is pooled over the models, since three
    draws estimate it poorly, and it grows with the inverse square root of the image count.
    """
    variance = statistics.mean(
        statistics.variance(baseline.tuned_drifts) / statistics.mean(baseline.tuned_drifts) ** 2
        for baseline in BASELINES.values()
    )
    return _SIGMA_COUNT * math.sqrt(variance * image_step)


def format_table() -> str:
    lines = [
        "| Model | Drift with Rockchip's `normal` | With `mmse` | With `tuned`, each draw | Median "
        "| Float mAP50-95 | Cycles |",
        "|---|---|---|---|---|---|---|",
    ]
    lines += [
        f"| {row.title} | {row.normal_drift} | {row.mmse_drift or 'not run'} "
        f"| {', '.join(map(str, row.tuned_drifts))} | **{statistics.median(row.tuned_drifts)}** "
        f"| {row.float_map50_95:.2f} | {row.cycles:,} |"
        for row in BASELINES.values()
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    print(format_table())
