"""The second stage: OUT/model.onnx and the calibration images to OUT/TARGET/NAME.rknn."""

import logging
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from converter.backends.registry import ENGINES
from converter.codegen.consumers import get_consumer
from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError
from converter.common.version import __version__
from converter.environments.toolkits import ToolkitInstallation
from converter.environments.versions import get_library_versions
from converter.pipeline.consumer_files import (
    ensure_consumer_files,
    list_consumer_files,
    record_selftest,
    write_consumer_files,
)
from converter.pipeline.context import BuildContext
from converter.pipeline.convert import FloatModel
from converter.pipeline.recipe import declare_recipe, load_calibration_pixels
from converter.pipeline.stage import Stage, StageRunner
from converter.pipeline.target_build import (
    TargetBuild,
    check_target_options,
    collect_build_inputs,
    find_current_manifest,
    list_artifact_names,
)
from converter.schemas.label import write_label
from converter.schemas.manifest import MANIFEST, Manifest
from converter.schemas.recipe import MMSE_IMAGES_FILE, MODEL, PROBES, SETTINGS, Recipe
from converter.storage.layout import RECIPE, REPORT_DIRECTORIES, SELFTEST, get_report_directory
from converter.targets import Target
from converter.verification.verdict import find_device_failure

if TYPE_CHECKING:
    import numpy as np

log = logging.getLogger(__name__)


def check_buildable(context: BuildContext, target: Target) -> None:
    """Raise an error for a build that cannot succeed, as far as that shows before the conversion."""
    config = context.config
    check_target_options(config.quantize, target)
    toolkit = context.get_toolkit(target)
    if config.quantize.precompile and not toolkit.has_simulator:
        raise InputError(
            t"rknn-toolkit {toolkit.version} cannot precompile.",
            "Use release 1.7.3, or omit quantize.precompile.",
            ErrorCode.TARGET_UNSUPPORTED,
        )
    outputs = _list_model_outputs(config.name, config.quantize.precompile)
    context.workspace.get_directory(target.name).check_conflicts(outputs)


def plan_build(context: BuildContext, model: FloatModel, target: Target) -> TargetBuild:
    build = collect_build_inputs(context, model, target)
    return replace(build, key=context.runner.compute_input_digest(declare_quantization(build)))


def declare_quantization(build: TargetBuild) -> Stage[Manifest]:
    """The manifest stores this stage's key in two parts, `key` and `tools`. `verify` ignores the second."""
    outputs = [*_list_model_outputs(build.name, build.precompile), *list_consumer_files(build)]
    return Stage(f"{build.target.name} build", partial(_compile_model, build), build.target.name, outputs)


def ensure_quantized(runner: StageRunner, build: TargetBuild, toolkit: ToolkitInstallation) -> Manifest:
    """Build, unless the same tool versions have built from the same inputs."""
    runner.check_conflicts(declare_quantization(build))
    manifest = find_current_manifest(build, toolkit)
    if manifest and manifest.tools == _get_tool_versions(toolkit):
        holdout = Recipe.load(build.recipe_directory).holdout
        if holdout is None or holdout.is_valid_for(build.max_drift):
            log.info("%s: %s is up to date", build.target.name, manifest.artifacts[0].file)
            return ensure_consumer_files(runner.workspace, build, manifest)
    return run_quantization(runner, build, toolkit)


def run_quantization(runner: StageRunner, build: TargetBuild, toolkit: ToolkitInstallation) -> Manifest:
    """Replace the stored build and remove its reports. An estimate of the same recipe stays."""
    outdated = list(build.directory.list_generated_files())
    manifest = runner.publish_outputs(declare_quantization(build), outdated, toolkit=toolkit, runner=runner)
    recipe_key = build.recipe.request and runner.compute_key(declare_recipe(build))
    for engine in filter(REPORT_DIRECTORIES.get, ENGINES.keys() - manifest.verdicts.keys()):
        reports = runner.workspace.get_directory(get_report_directory(build.target.name, engine))
        if not recipe_key or reports.load_index().provenance.recipe_key != recipe_key:
            reports.remove_generated_files()
    return manifest


def _list_model_outputs(name: str, precompile: bool) -> list[str]:
    recipe_files = [f"{RECIPE}/{file}" for file in (MODEL, SETTINGS, PROBES, MMSE_IMAGES_FILE)]
    return [*list_artifact_names(name, precompile), MANIFEST, SELFTEST, *recipe_files]


def _get_tool_versions(toolkit: ToolkitInstallation) -> dict[str, str]:
    return {"yolo2rknn": __version__, **get_library_versions(), **toolkit.get_tool_versions()}


def _compile_model(
    build: TargetBuild, toolkit: ToolkitInstallation, runner: StageRunner, directory: Path
) -> Manifest:
    from converter.backends.process import ToolkitProcess

    target, detector, workspace = build.target, build.recipe.detector, runner.workspace
    # The toolkit takes seconds to import, so it starts before the other imports.
    with ToolkitProcess(toolkit, workspace.scratch, workspace.logs) as process:
        from converter.backends.compile import build_artifact
        from converter.backends.toolkit import CompileRequest
        from converter.common.concurrency import release_memory
        from converter.pipeline.describe import describe_build
        from converter.quantization.prepare import complete_recipe

        log.info("%s: quantizing (%s)", target.name, build.recipe.method.name)
        pixels = load_calibration_pixels(build.recipe)
        recipe = _prepare_recipe_directory(runner, build, pixels, directory / RECIPE)
        release_memory()
        artifacts = [directory / name for name in list_artifact_names(build.name, build.precompile)]
        request = CompileRequest(
            target,
            detector,
            directory / RECIPE,
            artifact=artifacts[0],
            precompiled=artifacts[1] if build.precompile else None,
            custom_string=write_label(build.name, target.name, build.key, detector),
        )
        log.info("%s: building with %s %s", target.name, toolkit.distribution, toolkit.version)
        result = build_artifact(
            toolkit,
            process,
            request,
            recipe,
            pixels,
            on_calibrated=lambda compiled: complete_recipe(compiled, pixels, detector, directory / RECIPE),
        )
        if get_consumer(build.consumer).needs_selftest(target, detector):
            record_selftest(build.model.path, detector, result.simulator, directory)
    tools = _get_tool_versions(toolkit)
    manifest = describe_build(build, request, result, toolkit.has_simulator, tools, workspace.hasher)
    manifest = _preserve_device_failure(manifest, build.directory.load_manifest())
    manifest.save(directory)
    write_consumer_files(build, manifest, directory / SELFTEST, directory)
    return manifest


def _preserve_device_failure(manifest: Manifest, previous: Manifest | None) -> Manifest:
    """A rebuild that gives identical files does not clear their failure on a device."""
    failure = find_device_failure(previous.verdicts) if previous else None
    if previous and failure and previous.artifacts == manifest.artifacts:
        return manifest.model_copy(update={"verdict": failure, "verdicts": {failure.engine: failure}})
    return manifest


def _prepare_recipe_directory(
    runner: StageRunner, build: TargetBuild, pixels: list[np.ndarray], directory: Path
) -> Recipe:
    """A toolkit that reports all ranges needs no prepared recipe for its own methods."""
    request = build.recipe.request
    if request and (build.recipe.method.is_tuned or not build.target.npu.reports_all_ranges):
        cached_recipe = runner.ensure_directory(declare_recipe(build), pixels=pixels)
        return Recipe.load(shutil.copytree(cached_recipe, directory))
    directory.mkdir()
    shutil.copyfile(build.model.path, directory / MODEL)
    if request is None:
        return Recipe(precision="float16")
    return Recipe(precision=request.number_format, calibration=request.calibration, weights=request.weights)
