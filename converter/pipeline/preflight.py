"""Checking the evidence with the float model alone, before the slow stages."""

from collections.abc import Iterator
from itertools import batched

from converter.common.concurrency import map_in_threads
from converter.common.error_codes import ErrorCode
from converter.common.errors import CheckError
from converter.dataset.images import ImageFile
from converter.dataset.inputs import load_pixels
from converter.graph.runtime import OnnxRunner
from converter.pipeline.context import BuildContext
from converter.pipeline.convert import FloatModel
from converter.pipeline.diagnose import collect_diagnosis_inputs, ensure_findings
from converter.pipeline.inference import ResultCache, load_detections
from converter.pipeline.stage import StageRunner
from converter.pipeline.thumbnails import ensure_thumbnails
from converter.runtime.postprocessing import postprocess_outputs
from converter.verification.gate import check_findings, check_float_evidence
from converter.verification.objects import FloatResult

_BATCH_SIZE = 8


def check_evidence(context: BuildContext, model: FloatModel) -> None:
    """Raise CheckError if the gate is certain to fail `evidence` or `required_classes`.

    Inference stops as soon as there is enough evidence, and `verify` reuses the cached results.
    """
    runner, settings = context.runner, context.config.verify
    failed_checks = check_float_evidence(
        _generate_float_results(runner, model, context.images.verification, settings.score_floor),
        model.detector,
        ensure_thumbnails(runner, context.images.calibration),
        settings,
    )
    if not failed_checks:
        return
    # A wrong config is the likeliest reason why the float model finds few objects.
    findings = ensure_findings(runner, collect_diagnosis_inputs(context.config, model, context.labels))
    if (diagnosis := check_findings(findings)).failed:
        failed_checks.append(diagnosis)
    raise CheckError(
        " ".join([*(check.failure for check in failed_checks), "Nothing was quantized."]),
        " ".join(check.advice or "" for check in failed_checks),
        ErrorCode.INSUFFICIENT_EVIDENCE,
        {"checks": [check.name for check in failed_checks]},
    )


def _generate_float_results(
    runner: StageRunner, model: FloatModel, images: list[ImageFile], score_floor: float
) -> Iterator[FloatResult]:
    cache, engine = ResultCache(runner, model, score_floor), OnnxRunner(model.path, model.detector.input, 1)
    cached_digests = cache.reference.list_items()

    def run_inference(item: tuple[str, ImageFile]) -> None:
        digest, image = item
        pixels, transform = load_pixels(image.path, model.detector.input)
        detections = postprocess_outputs(engine(pixels), model.detector, transform, score_floor)
        cache.put_reference(digest, transform.image_wh, detections)

    for batch in batched(images, _BATCH_SIZE, strict=False):
        digests = [runner.workspace.hasher.hash_file(image.path) for image in batch]
        list(
            map_in_threads(
                run_inference,
                [item for item in zip(digests, batch, strict=True) if item[0] not in cached_digests],
            )
        )
        detections = load_detections(cache.reference, digests)
        yield from zip(detections, ensure_thumbnails(runner, batch), cache.load_sizes(digests), strict=True)
