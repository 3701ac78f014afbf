"""Configs for the real models and images in ../shared/data."""

import json
from pathlib import Path
from typing import Any

SHARED = Path(__file__).parents[2] / "shared" / "data"

_FASTEST = {
    "input": {"width": 320, "height": 320},
    "anchors": [[12, 18], [37, 49], [52, 132], [115, 73], [119, 199], [242, 238]],
    "masks": [[3, 4, 5], [0, 1, 2]],
}
MODELS: dict[str, dict[str, Any]] = {
    "tiny": {
        "model": "yolov3-tiny/yolov3-tiny.h5",
        "input": {"width": 416, "height": 416},
        "anchors": [[10, 14], [23, 27], [37, 58], [81, 82], [135, 169], [344, 319]],
        "masks": [[3, 4, 5], [1, 2, 3]],
    },
    "checkpoint": {"model": "yolo-fastest-checkpoint/fastest_coco_relu6.h5", **_FASTEST},
    "darknet": {"model": "yolo-fastest-darknet/yolo-fastest-1.1.weights", **_FASTEST},
    "yolov5n": {"model": "yolov5n/yolov5n.onnx"},
    "yolox": {"model": "yolox-nano/yolox_nano.onnx", "input": {"color": "bgr", "std": 1}},
    "yolov8n": {"model": "yolov8n/yolov8n.onnx"},
    "yolo11n": {"model": "yolo11n/yolo11n.onnx"},
}


def write_config(directory: Path, name: str, data: Path = SHARED, **changes: Any) -> Path:
    """Write a config for one of `MODELS`, with the COCO images. `changes` replace whole top-level keys."""
    config = {
        "name": name,
        **MODELS[name],
        "model": data / "models" / MODELS[name]["model"],
        "targets": ["rv1126b"],
        "classes": data / "coco/coco.names",
        "calibration": {"images": data / "coco/calibration"},
        "verify": {"images": data / "coco/val", "labels": data / "coco/val.json"},
    }
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{name}.yaml"
    path.write_text(json.dumps(config | changes, default=str, indent=1))
    return path
