"""The third stage: the quantized model against the float model, and applying the verdict."""

import logging
from collections.abc import Iterator
from functools import partial

from converter.backends.devices import find_board
from converter.backends.registry import ENGINES, EngineSpec, find_engine, list_verification_engines
from converter.common.error_codes import ErrorCode
from converter.common.errors import InputError, ToolError
from converter.config import Config
from converter.pipeline.baseline import find_baseline, hash_baseline
from converter.pipeline.consumer_files import ensure_consumer_files, ensure_output_order, list_consumer_files
from converter.pipeline.context import BuildContext
from converter.pipeline.diagnose import collect_diagnosis_inputs
from converter.pipeline.engines import check_engine_options, ensure_quantized_model
from converter.pipeline.quantize import check_buildable, run_quantization
from converter.pipeline.recipe import declare_recipe
from converter.pipeline.stage import Stage
from converter.pipeline.target_build import (
    TargetBuild,
    find_current_manifest,
    list_artifact_names,
    load_current_manifest,
    load_stored_manifest,
)
from converter.pipeline.verification_run import (
    VerificationResult,
    VerificationRun,
    write_verification_reports,
)
from converter.schemas.manifest import MANIFEST, Manifest, Verdict
from converter.schemas.recipe import Recipe
from converter.schemas.record import load_record
from converter.schemas.report import Report
from converter.storage.layout import REPORT, REPORT_FILES, get_report_directory
from converter.storage.output_directory import Provenance
from converter.storage.passed import PassedBuild
from converter.storage.publication import PublishOptions, collect_reports
from converter.targets import Target
from converter.verification.verdict import PassAction, is_authoritative, is_overruled, resolve_verdict

log = logging.getLogger(__name__)


def select_engine(name: str, scheduler: str | None, device: str | None) -> EngineSpec:
    """Return the engine called `name`. Raise InputError if it cannot use `scheduler` or `device`."""
    engine = find_engine(name, list_verification_engines())
    if device and not engine.needs_device:
        raise InputError(
            t"--device names a board, but the engine is the {name}.",
            "Add --engine board.",
            ErrorCode.INVALID_OPTION,
        )
    if scheduler and not engine.supports_cluster:
        raise InputError(
            t"The {name} engine cannot run on a cluster.", "Omit --scheduler.", ErrorCode.INVALID_OPTION
        )
    return engine


def check_engine(context: BuildContext, target: Target, engine: EngineSpec, device: str | None) -> None:
    """Raise an error that would stop this engine's run, as far as that shows before the conversion."""
    config, workspace = context.config, context.workspace
    check_engine_options(config.quantize, target, engine)
    reporter = (
        engine.fallback if engine.fallback and not context.get_toolkit(target).has_simulator else engine.name
    )
    workspace.get_directory(get_report_directory(target.name, reporter)).check_conflicts(REPORT_FILES)
    if not engine.is_estimate:
        names = [*list_artifact_names(config.name, config.quantize.precompile), MANIFEST, *REPORT_FILES]
        PassedBuild(workspace, config.name, target.name).check_conflicts(names)
    hash_baseline(workspace, find_baseline(workspace, config, target.name))
    if engine.needs_device:
        find_board(context.get_toolkit(target), target, device, workspace.scratch, workspace.logs)


def check_consumer_conflicts(context: BuildContext, build: TargetBuild, engine: EngineSpec) -> None:
    """An engine that can pass the build also publishes the consumer's files."""
    if not engine.is_estimate:
        build.directory.check_conflicts(names := list_consumer_files(build))
        PassedBuild(context.workspace, build.name, build.target.name).check_conflicts(names)


def check_verifiable(context: BuildContext, target: Target, engine: EngineSpec) -> None:
    """Raise an error if `engine` needs an artifact, and there is none that it can run."""
    if not engine.needs_artifact:
        return
    toolkit = context.get_toolkit(target)
    if engine.fallback and not toolkit.has_simulator and not context.config.verify.accept_estimate:
        raise ToolError(
            t"rknn-toolkit {toolkit.version} has no simulator, so its {target.name} file cannot be verified.",
            "Verify it with --engine board, build with release 1.7.3, or set verify.accept_estimate: true "
            "to accept the emulator's verdict.",
            ErrorCode.TARGET_UNSUPPORTED,
        )
    load_stored_manifest(context.workspace.get_directory(target.name), context.config.name)


def get_publish_options(config: Config) -> PublishOptions:
    return PublishOptions(config.publish.include_images, config.description)


def ensure_verified(
    context: BuildContext, build: TargetBuild, engine: EngineSpec, scheduler: str | None, device: str | None
) -> Report:
    """Verify the build, unless its report is up to date, and apply the verdict."""
    config, workspace = context.config, context.workspace
    manifest = _select_manifest(context, build, engine)
    if manifest and (not engine.is_estimate or not manifest.can_simulate):
        manifest = ensure_consumer_files(workspace, build, manifest)
        engine = ENGINES[engine.fallback] if engine.fallback and not manifest.can_simulate else engine
    context.images.prune_image_cache()
    report, verdict = _ensure_report(context, build, manifest, engine, scheduler, device)
    if manifest is None:
        return report
    if report.board:
        manifest = ensure_output_order(workspace, build, manifest, report.board.output_order)
    resolution = resolve_verdict(
        verdict, manifest.verdicts, manifest.verdict, manifest.can_simulate, config.verify.accept_estimate
    )
    updated = manifest.model_copy(update={"verdict": resolution.effective, "verdicts": resolution.verdicts})
    if updated != manifest:
        with workspace.create_staging_directory() as staged:
            updated.save(staged)
            build.directory.publish_files(staged)
    passed_build = PassedBuild(workspace, updated.name, build.target.name)
    if resolution.action is PassAction.PUBLISH:
        passed_build.publish_pass(updated, context.config_path, get_publish_options(config))
    elif resolution.action is PassAction.WITHDRAW:
        passed_build.withdraw_pass(updated)
    return report


def _select_manifest(context: BuildContext, build: TargetBuild, engine: EngineSpec) -> Manifest | None:
    """Return that of the build to verify, or None if `engine` can run a recipe that has no build."""
    if not engine.needs_artifact:
        if (manifest := find_current_manifest(build)) or not build.recipe.method.needs_toolkit:
            return manifest
        if not any(build.directory.path.glob("*.rknn")):
            check_buildable(context, build.target)
            return run_quantization(context.runner, build, context.get_toolkit(build.target))
    return load_current_manifest(build, context.get_toolkit(build.target))


def _ensure_report(
    context: BuildContext,
    build: TargetBuild,
    manifest: Manifest | None,
    engine: EngineSpec,
    scheduler: str | None,
    device: str | None,
) -> tuple[Report, Verdict]:
    """An engine on a device always runs, since the device may have changed."""
    config, workspace, runner, target = context.config, context.workspace, context.runner, build.target
    toolkit = context.get_toolkit(target) if engine.needs_toolkit else None
    stage = Stage(
        f"{target.name} {engine.name} report",
        partial(write_verification_reports, _collect_run_inputs(context, build, manifest, engine)),
        get_report_directory(target.name, engine.name),
        REPORT_FILES,
        tools=toolkit.get_tool_versions() if toolkit else {},
    )
    baseline = find_baseline(workspace, config, target.name)

    def has_same_baseline(result: VerificationResult) -> bool:
        """A report is still current if it has itself become the baseline."""
        if (digests := hash_baseline(workspace, baseline)) == result.baseline_digests:
            return True
        files = collect_reports(workspace, target.name, engine.name, get_publish_options(config))
        return workspace.hasher.hash_file(files[REPORT]) in digests

    result = None if engine.needs_device else runner.load_published_result(stage, VerificationResult)
    if result and has_same_baseline(result):
        log.info("%s: the report is up to date", target.name)
    else:
        if toolkit and engine.needs_device:
            device = find_board(toolkit, target, device, workspace.scratch, workspace.logs)
        recipe_key = runner.compute_key(declare_recipe(build)) if engine.is_estimate else None
        result = runner.publish_outputs(
            stage,
            provenance=Provenance(recipe_key=recipe_key),
            runner=runner,
            toolkit=toolkit,
            baseline=baseline,
            scheduler=scheduler,
            device=device,
            check_readable=context.images.check_readable,
        )
    return load_record(workspace.root / stage.directory / REPORT, Report), result.verdict


def _collect_run_inputs(
    context: BuildContext, build: TargetBuild, manifest: Manifest | None, engine: EngineSpec
) -> VerificationRun:
    config, images = context.config, context.images
    quantized = ensure_quantized_model(context.runner, build, manifest)
    is_binding = manifest is not None and is_authoritative(
        engine.name, manifest.can_simulate, config.verify.accept_estimate
    )

    def generate_notes() -> Iterator[str]:
        if config.description:
            yield config.description
        yield from manifest.quantization.notes if manifest else Recipe.load(quantized.recipe_directory).notes
        yield from sorted(images.notes)
        if not config.verify.images:
            yield (
                f"verify.images is not set, so {len(images.verification)} of the "
                f"{len(images.all_verification)} "
                "calibration images were held out of quantization for this check."
            )
        if is_binding and engine.is_estimate:
            yield "No simulator can run this file, and verify.accept_estimate accepts this estimate."

    return VerificationRun(
        name=config.name,
        engine=engine,
        model=build.model,
        quantized=quantized,
        npu=manifest.npu if manifest else None,
        images=images.verification,
        labels=context.labels,
        calibration=build.recipe.calibration,
        calibration_images=images.calibration,
        settings=config.verify,
        diagnosis=collect_diagnosis_inputs(config, build.model, context.labels),
        is_overruled=is_binding and manifest is not None and is_overruled(engine.name, manifest.verdicts),
        notes=list(generate_notes()),
    )
