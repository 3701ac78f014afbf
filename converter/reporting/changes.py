"""The settings in which two builds differ, from their manifests and reports. Imports no NumPy."""

from pydantic import JsonValue

from converter.schemas.comparison import Change
from converter.schemas.manifest import Manifest, Photos
from converter.schemas.report import Report

_LIMITS = {"drift": "max_drift", "lost": "max_mismatch", "labels": "min_map50", "map_drop": "max_map_drop"}
_TOOLS = ("yolo2rknn", "rknn-toolkit", "rknn-toolkit2")

Settings = dict[str, JsonValue]


def list_changes(old: Settings, new: Settings) -> list[Change]:
    """Return the settings that differ. One that only one build records is ignored."""
    return [
        Change(setting=key, old=old[key], new=new[key]) for key in new if old.get(key, new[key]) != new[key]
    ]


def collect_settings(report: Report, manifest: Manifest | None) -> Settings:
    """Return a build's settings, by config key where there is one. An estimate has no `manifest`."""
    values: Settings = {"name": report.name, "target": report.target, "engine": report.engine}
    if files := report.model_files or (manifest.source.files if manifest else []):
        values["model"] = ", ".join(f"{file.file} ({file.sha256[:12]})" for file in files)
    if spec := report.input or (manifest.input if manifest else None):
        values["input size"] = f"{spec.width}x{spec.height}"
        rest = spec.model_dump(mode="json", include={"color", "mean", "std", "resize", "pad"})
        values |= {f"input.{key}": value for key, value in rest.items()}
    values |= {
        "classes": [group.name for group in report.classes],
        "quantize.method": report.method,
        "postprocess.score": report.score,
        "postprocess.class_scores": dict(report.class_scores),
        "verify.score_floor": report.score_floor,
    }
    values |= {f"verify.{_LIMITS[c.name]}": c.limit for c in report.checks if c.name in _LIMITS}
    return values | _collect_manifest_settings(manifest) if manifest else values


def _collect_manifest_settings(manifest: Manifest) -> Settings:
    heads = {output.stride: output for output in manifest.outputs}.values()
    quantization, postprocess = manifest.quantization, manifest.postprocess
    values: Settings = {
        "head": manifest.head,
        "anchors by head": [" ".join(f"{w:g},{h:g}" for w, h in head.anchors) for head in heads],
        "keep_classes": {name: list(members) for name, members in manifest.members.items()},
        "calibration.images": _format_image_set(quantization.calibration),
        "quantize.weights": quantization.weights,
        "16-bit layers": list(quantization.mixed_precision.layers) if quantization.mixed_precision else [],
        "postprocess.iou": postprocess.iou,
        "postprocess.max_boxes": postprocess.max_boxes,
        "postprocess.scale_xy": [head.scale_xy for head in heads],
        "postprocess.objectness_only": postprocess.objectness_only,
    }
    if manifest.verdict:
        values["verify.images"] = _format_image_set(manifest.verdict.photos)
    return values | {tool: manifest.tools[tool] for tool in _TOOLS if tool in manifest.tools}


def _format_image_set(images: Photos) -> str:
    return f"{images.count:,} images ({images.sha256[:12]})"
