"""The outputs that follow the thresholds and need no new `.rknn`: the consumer's files and the manifest."""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from converter.codegen.build import BuildSpec
from converter.codegen.consumers import get_consumer
from converter.codegen.samples_file import is_synthesized
from converter.pipeline.target_build import TargetBuild
from converter.runtime.spec import Detector
from converter.schemas.manifest import Manifest, Postprocess
from converter.storage.layout import (
    RECIPE,
    REPORT_DIRECTORIES,
    REPORT_ENTRIES,
    SELFTEST,
    get_report_directory,
)
from converter.storage.workspace import Workspace
from converter.verification.verdict import find_device_failure

if TYPE_CHECKING:
    from converter.backends.interface import Engine

log = logging.getLogger(__name__)


def record_selftest(onnx_path: Path, detector: Detector, simulator: Engine | None, directory: Path) -> None:
    """Write synthesized frames and the quantized model's outputs for them to `directory`/selftest.npz.

    Without a `simulator`, the emulator runs the recipe in `directory`.
    """
    from converter.backends.emulator import open_emulator
    from converter.codegen.samples import Samples
    from converter.codegen.synthesis import synthesize_frames
    from converter.graph.onnx_io import read_onnx

    engine = simulator or open_emulator(directory / RECIPE, detector.input)
    frame_sets = synthesize_frames(read_onnx(onnx_path), detector)
    samples = Samples.record_outputs(frame_sets, detector, engine, "simulator" if simulator else "emulator")
    samples.save(directory / SELFTEST)


def list_consumer_files(build: TargetBuild) -> list[str]:
    return get_consumer(build.consumer).list_files(_describe_artifact(build, build.key, []))


def write_consumer_files(build: TargetBuild, manifest: Manifest, samples_path: Path, directory: Path) -> None:
    artifact = _describe_artifact(build, manifest.key, manifest.output_order)
    get_consumer(build.consumer).write_files(
        artifact, samples_path if samples_path.exists() else None, directory
    )


def ensure_consumer_files(workspace: Workspace, build: TargetBuild, manifest: Manifest) -> Manifest:
    """Write the consumer's files again if one is missing, and the manifest too if a threshold has changed.

    New thresholds outdate the reports and verdicts, except a failure on a device.
    """
    directory, target = build.directory, build.target.name
    postprocess = Postprocess.of(build.model.detector, build.score_floor)
    if postprocess == manifest.postprocess:
        missing_files = directory.list_generated_files().keys() - directory.list_intact_files().keys()
        if missing_files.intersection(list_consumer_files(build)):
            log.info("%s: a generated file is missing, so it is written again", target)
            _rewrite_files(workspace, build, manifest)
        elif _has_user_images(build):
            log.info("%s: removing the calibration images from the self-test", target)
            _rewrite_files(workspace, build, manifest)
        return manifest
    log.info("%s: new thresholds for the same %s", target, manifest.artifacts[0].file)
    failure = find_device_failure(manifest.verdicts)
    verdicts = {failure.engine: failure} if failure else {}
    manifest = manifest.model_copy(
        update={"postprocess": postprocess, "verdict": failure, "verdicts": verdicts}
    )
    _rewrite_files(workspace, build, manifest, REPORT_ENTRIES)
    for engine in filter(REPORT_DIRECTORIES.get, REPORT_DIRECTORIES.keys() - verdicts.keys()):
        workspace.get_directory(get_report_directory(target, engine)).remove_generated_files()
    return manifest


def ensure_output_order(
    workspace: Workspace, build: TargetBuild, manifest: Manifest, order: list[str]
) -> Manifest:
    """Record the `order` in which a board returned the outputs, if the manifest states or implies another."""
    if order != (manifest.output_order or list(build.model.detector.get_output_shapes())):
        manifest = manifest.model_copy(update={"output_order": order})
        _rewrite_files(workspace, build, manifest)
    return manifest


def _rewrite_files(
    workspace: Workspace, build: TargetBuild, manifest: Manifest, outdated: Collection[str] = ()
) -> None:
    is_generated = SELFTEST in build.directory.list_generated_files()
    with workspace.create_staging_directory() as staged:
        manifest.save(staged)
        write_consumer_files(
            build, manifest, (build.directory.path if is_generated else staged) / SELFTEST, staged
        )
        build.directory.publish_files(staged, [*outdated, SELFTEST] if _has_user_images(build) else outdated)


def _has_user_images(build: TargetBuild) -> bool:
    """Return whether the build has a selftest.npz of release 0.2.0, which holds calibration images."""
    directory = build.directory
    return SELFTEST in directory.list_generated_files() and not is_synthesized(directory.path / SELFTEST)


def _describe_artifact(build: TargetBuild, key: str, output_order: list[str]) -> BuildSpec:
    detector = build.model.detector
    order = output_order or list(detector.get_output_shapes())
    return BuildSpec(detector, build.name, build.target, key, build.score_floor, order)
