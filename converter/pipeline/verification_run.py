"""One engine's run on one build: inference, the gate's checks, and the reports."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from converter.backends.registry import EngineSpec
from converter.config.schema import Verify
from converter.dataset.images import ImageFile
from converter.environments.toolkits import ToolkitInstallation
from converter.pipeline.context import LabelSource
from converter.pipeline.convert import FloatModel
from converter.pipeline.diagnose import DiagnosisInputs, ensure_findings
from converter.pipeline.engines import QuantizedModel
from converter.pipeline.stage import StageRunner
from converter.schemas.manifest import Photos, Verdict
from converter.schemas.npu import Npu
from converter.schemas.recipe import Recipe
from converter.schemas.record import Record
from converter.schemas.report import Check

if TYPE_CHECKING:
    from converter.pipeline.inference import InferenceResults


@dataclass(frozen=True)
class VerificationRun:
    """The inputs of a report, except the baseline's files."""

    name: str
    engine: EngineSpec
    model: FloatModel
    quantized: QuantizedModel
    npu: Npu | None
    images: list[ImageFile]
    labels: LabelSource
    calibration: Photos
    calibration_images: list[ImageFile] = field(compare=False)
    settings: Verify
    diagnosis: DiagnosisInputs
    is_overruled: bool
    """Whether the file has failed on a device, so that the report fails too."""
    notes: list[str]


class VerificationResult(Record):
    verdict: Verdict
    """This engine's own, even if it is overruled."""
    baseline_digests: list[str]


def write_verification_reports(
    run: VerificationRun,
    runner: StageRunner,
    toolkit: ToolkitInstallation | None,
    baseline: Path | None,
    scheduler: str | None,
    device: str | None,
    check_readable: Callable[[list[ImageFile]], None],
    directory: Path,
) -> VerificationResult:
    from converter.pipeline.baseline import hash_baseline
    from converter.pipeline.inference import InferenceRunner
    from converter.pipeline.thumbnails import ensure_thumbnails
    from converter.reporting.stored import read_build
    from converter.reporting.write import write_reports
    from converter.verification.evaluation import evaluate_checks
    from converter.verification.inputs import VerificationInputs

    def get_image_fields(results: InferenceResults) -> dict[str, Any]:
        return {
            "photos": results.images,
            "digests": results.digests,
            "thumbnails": ensure_thumbnails(runner, results.images),
            "sizes_wh": results.sizes_wh,
            "reference": results.reference,
            "quantized": results.quantized,
        }

    settings, engine, labels = run.settings, run.engine, run.labels.load_labels(run.model.detector)
    inference = InferenceRunner(
        runner, run.model, run.quantized, settings.score_floor, toolkit, scheduler, check_readable
    )
    if device:
        results = inference.run_on_device(engine, run.images, device)
    else:
        results = inference.run_on_host(engine, run.images, run.calibration_images, settings.simulate_all)
    recipe, notes = Recipe.load(run.quantized.recipe_directory), [*run.notes, *results.notes]
    if settings.baseline and baseline is None:
        notes.append(
            "Skipped the baseline check: verify.baseline names the last pass, and there is none yet."
        )
    evidence = VerificationInputs(
        name=run.name,
        target=run.quantized.target.name,
        engine=engine.name,
        method=recipe.method,
        detector=run.model.detector,
        **get_image_fields(results),
        calibration_thumbnails=ensure_thumbnails(runner, run.calibration_images),
        head_errors=results.head_errors,
        layer_errors=recipe.layer_errors,
        npu=run.npu,
        mixed_precision=recipe.mixed_precision,
        findings=ensure_findings(runner, run.diagnosis),
        calibration_overlap=len(run.labels.images) - len(run.images) if settings.images else 0,
        model_files=run.model.source_files,
        artifact_sha256=results.artifact_sha256,
        board=results.board,
        baseline=read_build(baseline, "verify.baseline") if baseline else None,
        notes=[*notes],
    )
    if results.emulated and engine.fallback:
        emulated = replace(evidence, engine=engine.fallback, **get_image_fields(results.emulated))
        evidence = replace(evidence, emulated=emulated)
    report = evaluate_checks(evidence, labels, settings)
    verdict = Verdict(
        passed=report.passed,
        engine=engine.name,
        estimate=engine.is_estimate,
        photos=Photos.of(results.digests),
    )
    if run.is_overruled:
        report = report.model_copy(
            update={"passed": False, "checks": [*report.checks, _create_board_check()]}
        )
    write_reports(report, evidence, labels, directory)
    return VerificationResult(verdict=verdict, baseline_digests=hash_baseline(runner.workspace, baseline))


def _create_board_check() -> Check:
    return Check(
        name="board",
        title="Failures of this file on a board",
        value=1,
        limit=0,
        bound="at most",
        unit="count",
        passed=False,
        advice="See on-board/report.html. Only a pass with --engine board, or a new .rknn, clears this.",
    )
