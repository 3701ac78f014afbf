"""The first stage: the source model to OUT/model.onnx."""

import json
import logging
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from converter.config import Config
from converter.pipeline.context import BuildContext
from converter.pipeline.stage import Stage
from converter.runtime.spec import Detector
from converter.schemas.conversion import ConversionRecord, ModelFacts
from converter.schemas.manifest import File
from converter.storage.layout import CONVERSION, FLOAT_MODEL
from converter.storage.workspace import Workspace

log = logging.getLogger(__name__)

_THRESHOLD_FIELDS = ("score", "class_scores", "iou", "max_boxes")


@dataclass(frozen=True)
class FloatModel:
    """OUT/model.onnx, its origin, and how its outputs are decoded."""

    path: Path = field(compare=False)
    record: ConversionRecord
    source_files: list[File]
    detector: Detector

    @property
    def neutral_detector(self) -> Detector:
        """The detector with default thresholds. A stage that takes it is not outdated by new thresholds."""
        defaults = Detector(self.detector.input, [], [], [], [])
        return replace(self.detector, **{name: getattr(defaults, name) for name in _THRESHOLD_FIELDS})


@dataclass(frozen=True)
class ConfigView:
    """The input of a stage that calls a function of the whole `config`, which depends only on `settings`."""

    config: Config = field(compare=False)
    settings: Any


def find_current_conversion(context: BuildContext) -> ConversionRecord | None:
    """Return the record of OUT/model.onnx, if that is unmodified and its stage has the same key."""
    stage = _declare_conversion(context)
    if not context.runner.has_intact_outputs(stage):
        return None
    record = json.loads((context.workspace.root / CONVERSION).read_bytes())
    return (
        ConversionRecord.model_validate(record)
        if record["key"] == context.runner.compute_key(stage)
        else None
    )


def ensure_converted(context: BuildContext) -> FloatModel:
    config, runner = context.config, context.runner
    if (record := find_current_conversion(context)) is None:
        stage = _declare_conversion(context)
        record = runner.publish_outputs(
            stage, source_path=context.source_path, key=runner.compute_key(stage), workspace=context.workspace
        )
    # A stage, because describing the detector loads NumPy, which an up-to-date build must not.
    settings = config.model_dump(exclude={"model", "architecture", "calibration", "verify"})
    settings["required_classes"] = config.verify.required_classes
    detector_stage = Stage(
        "detector", partial(_describe_detector, ConfigView(config, settings), record.facts)
    )
    detector = runner.ensure_value(detector_stage, Detector)
    return FloatModel(context.workspace.root / FLOAT_MODEL, record, context.source_files, detector)


def _declare_conversion(context: BuildContext) -> Stage[ConversionRecord]:
    config = context.config
    settings = {
        "source": [file.sha256 for file in context.source_files],
        "architecture": None if isinstance(config.architecture, Path) else config.architecture,
        "activations": config.activations,
        "size_wh": config.input.size_wh,
        "keep_classes": [list(config.keep_classes.values()), config.classes] if config.keep_classes else None,
    }
    function = partial(_export_model, ConfigView(config, settings))
    return Stage("conversion", function, outputs=(FLOAT_MODEL, CONVERSION))


def _export_model(
    view: ConfigView, source_path: Path, key: str, workspace: Workspace, directory: Path
) -> ConversionRecord:
    from converter.frontends.export import export_onnx

    log.info("Converting %s", source_path.name)
    with workspace.create_staging_directory() as scratch:
        conversion = export_onnx(view.config, source_path, directory / FLOAT_MODEL, scratch)
    sha256 = workspace.hasher.hash_file(directory / FLOAT_MODEL)
    record = ConversionRecord(**dict(conversion), key=key, sha256=sha256)
    record.write_json(directory / CONVERSION)
    return record


def _describe_detector(view: ConfigView, facts: ModelFacts) -> Detector:
    from converter.frontends.describe import describe_detector

    return describe_detector(view.config, facts)
