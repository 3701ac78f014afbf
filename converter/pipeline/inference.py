"""The stages that run the float and the quantized model on each image. Results are cached by image digest."""

import json
import logging
import math
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from converter.backends.board import BoardBackend
from converter.backends.interface import Backend
from converter.backends.onnx_runtime import FloatBackend
from converter.backends.process import ToolkitProcesses
from converter.backends.registry import ENGINES, EngineSpec
from converter.common.progress import track_progress
from converter.dataset.images import ImageFile
from converter.dataset.inputs import load_pixels
from converter.environments.toolkits import ToolkitInstallation
from converter.metrics.agreement import compute_drift
from converter.pipeline.convert import FloatModel
from converter.pipeline.engines import QuantizedModel
from converter.pipeline.stage import StageRunner
from converter.pipeline.thumbnails import ensure_thumbnails
from converter.runtime.detections import Detections
from converter.schemas.npu import BoardMeasurements
from converter.schemas.quantization_error import HeadError
from converter.storage.cache import CacheNamespace
from converter.verification.cluster import run_on_cluster
from converter.verification.head_error import compute_head_errors
from converter.verification.local import count_local_workers, run_locally
from converter.verification.objects import count_required_images
from converter.verification.pair import ImageResult, ImageTask, ModelPair

log = logging.getLogger(__name__)

_HEAD_SAMPLE_SIZE = 16
_DEVICE_SAMPLE_SIZE = 2


@dataclass(frozen=True)
class InferenceResults:
    """Both models' detections down to the score floor, one entry for each image."""

    images: list[ImageFile]
    """With a slow engine, only as many as the evidence needs."""
    digests: list[str]
    sizes_wh: list[tuple[int, int]]
    reference: list[Detections]
    quantized: list[Detections]
    head_errors: list[HeadError]
    notes: list[str] = field(default_factory=list)
    emulated: InferenceResults | None = None
    """The fallback engine's results on all images, where a slow engine ran only some."""
    board: BoardMeasurements | None = None
    artifact_sha256: str | None = None


class ResultCache:
    """The float model's results by image digest, which every engine reuses."""

    def __init__(self, runner: StageRunner, model: FloatModel, score_floor: float) -> None:
        # Detections go down to `score_floor`, so the thresholds above it are not an input.
        inputs = (model.path, replace(model.detector, score=0, class_scores={}), score_floor)
        self.open_namespace = partial(_open_namespace, runner, inputs)
        self._sizes, self.reference = self.open_namespace("image sizes"), self.open_namespace("float boxes")

    def put_reference(self, digest: str, size_wh: tuple[int, int], detections: Detections) -> None:
        self._sizes.put(json.dumps(size_wh).encode(), digest)
        self.reference.put(detections.to_bytes(), digest)

    def load_sizes(self, digests: Sequence[str]) -> list[tuple[int, int]]:
        return [tuple(json.loads(self._sizes.get(digest) or b"")) for digest in digests]


def load_detections(namespace: CacheNamespace, digests: Sequence[str]) -> list[Detections]:
    return [Detections.from_bytes(namespace.get(digest) or b"") for digest in digests]


def _open_namespace(runner: StageRunner, inputs: tuple, name: str, *more_inputs: object) -> CacheNamespace:
    workspace = runner.workspace
    return workspace.cache.open_namespace(name, workspace.hasher.compute_cache_key(*inputs, *more_inputs))


@dataclass(frozen=True)
class InferenceRunner:
    """Runs `model` and `quantized` on the images that have no cached results."""

    runner: StageRunner
    model: FloatModel
    quantized: QuantizedModel
    score_floor: float
    toolkit: ToolkitInstallation | None
    scheduler: str | None
    check_readable: Callable[[list[ImageFile]], None]

    def run_on_host(
        self, engine: EngineSpec, images: list[ImageFile], calibration_images: list[ImageFile], run_all: bool
    ) -> InferenceResults:
        """Unless `run_all`, a slow engine runs only as many of `images` as the evidence needs."""
        backend, emulated, notes = self._create_backend(engine), None, []
        if backend.is_slow and engine.fallback and not run_all:
            fallback = ENGINES[engine.fallback]
            estimate = self._run_images(fallback, self._create_backend(fallback), images)
            if len(subset := self._select_sufficient_images(estimate, calibration_images)) < len(images):
                notes.append(
                    f"This {engine.name} is slow, so it ran {len(subset)} of the {len(images)} images, which "
                    "hold enough objects. verify.simulate_all runs them all."
                )
                images, emulated = subset, estimate
        return replace(self._run_images(engine, backend, images), notes=notes, emulated=emulated)

    def run_on_device(self, engine: EngineSpec, images: list[ImageFile], device: str) -> InferenceResults:
        """Results are cached only until the run completes, since the device may change before the next."""
        workspace, detector = self.runner.workspace, self.model.detector
        samples = [load_pixels(image.path, detector.input)[0] for image in images[:_DEVICE_SAMPLE_SIZE]]
        backend = self._create_backend(engine, device, samples)
        if not isinstance(backend, BoardBackend):
            raise TypeError("An engine with `needs_device` must subclass BoardBackend.")
        with ToolkitProcesses(workspace.scratch, workspace.logs) as processes:
            board = backend.profile_board(processes)
        results = self._run_images(engine, backend, images, board.device, board.versions)
        for namespace in self._open_namespaces(engine):
            namespace.clear_results()
        detections = dict(zip(results.digests, results.quantized, strict=True))
        simulated, _ = self._open_namespaces(ENGINES["simulator"])
        if digests := sorted(detections.keys() & simulated.list_items()):
            on_device = [detections[digest] for digest in digests]
            distance = compute_drift(load_detections(simulated, digests), on_device, detector.thresholds)
            board = board.model_copy(update={"simulator_drift": distance})
        notes = [f"The board ran {backend.file.name}."] if backend.request.precompiled else []
        return replace(
            results, notes=notes, board=board, artifact_sha256=workspace.hasher.hash_file(backend.file)
        )

    def _create_backend(
        self, engine: EngineSpec, device: str | None = None, samples: Sequence[np.ndarray] = ()
    ) -> Backend:
        arguments = self.quantized.get_engine_arguments(self.model.path, self.model.detector, self.toolkit)
        return engine.create_backend(replace(arguments, device=device, sample_pixels=samples))

    def _open_namespaces(self, engine: EngineSpec, *device_state: str) -> list[CacheNamespace]:
        """Return those of the engine's detections and of its sums for the head errors."""
        tools = self.toolkit.get_tool_versions() if self.toolkit and engine.needs_toolkit else {}
        cache, prefix = (
            ResultCache(self.runner, self.model, self.score_floor),
            f"{self.quantized.target.name} {engine.name}",
        )
        return [
            cache.open_namespace(f"{prefix} {kind}", self.quantized, tools, device_state)
            for kind in ("boxes", "head sums")
        ]

    def _run_images(
        self, engine: EngineSpec, backend: Backend, images: list[ImageFile], *device_state: str
    ) -> InferenceResults:
        hash_file, detector = self.runner.workspace.hasher.hash_file, self.model.detector
        cache = ResultCache(self.runner, self.model, self.score_floor)
        boxes, head_sums = self._open_namespaces(engine, *device_state)
        digests, artifacts = [hash_file(image.path) for image in images], self.quantized.artifacts
        artifact_sha256 = hash_file(artifacts[0]) if artifacts else None
        sample_digests = sorted(set(digests))[:_HEAD_SAMPLE_SIZE]
        float_digests, uncompared = cache.reference.list_items(), set(sample_digests) - head_sums.list_items()
        completed = ((float_digests & boxes.list_items()) - uncompared).intersection(digests)
        if completed:
            log.info("%s: %d images are already done", self.quantized.target.name, len(completed))
        if pending := {
            digest: image for digest, image in zip(digests, images, strict=True) if digest not in completed
        }:
            self.check_readable([image for digest, image in pending.items() if digest not in float_digests])
            tasks = [
                ImageTask(image.path, digest, digest not in float_digests, digest in uncompared)
                for digest, image in pending.items()
            ]
            with closing(self._run_tasks(backend, tasks)) as results:
                for result in track_progress(
                    results, f"{self.quantized.target.name}: {engine.name}", len(tasks)
                ):
                    if result.reference is not None:
                        cache.put_reference(result.digest, result.size_wh, result.reference)
                    if result.head_sums is not None:
                        head_sums.put(result.head_sums.astype(np.float64).tobytes(), result.digest)
                    boxes.put(result.quantized.to_bytes(), result.digest)
        sums = [np.frombuffer(head_sums.get(digest) or b"") for digest in sample_digests]
        return InferenceResults(
            images,
            digests,
            cache.load_sizes(digests),
            load_detections(cache.reference, digests),
            load_detections(boxes, digests),
            compute_head_errors([array.reshape(len(detector.heads), -1) for array in sums], detector),
            artifact_sha256=artifact_sha256,
        )

    def _run_tasks(self, backend: Backend, tasks: list[ImageTask]) -> Generator[ImageResult]:
        detector, workspace = self.model.detector, self.runner.workspace
        pair = ModelPair(FloatBackend(self.model.path, detector.input), backend, detector, self.score_floor)
        if backend.is_slow:
            seconds = backend.estimate_seconds(math.ceil(len(tasks) / count_local_workers(pair, len(tasks))))
            caption = f"{self.quantized.target.name}: {backend.name}"
            log.info(
                "%s: %d images may take %d min on this machine", caption, len(tasks), math.ceil(seconds / 60)
            )
        if self.scheduler:
            return run_on_cluster(pair, tasks, self.scheduler)
        return run_locally(pair, tasks, workspace.scratch, workspace.logs)

    def _select_sufficient_images(
        self, estimate: InferenceResults, calibration_images: list[ImageFile]
    ) -> list[ImageFile]:
        """Return the fewest images with ample evidence, drawn in digest order, which is a shuffle."""
        order = sorted(range(len(estimate.images)), key=estimate.digests.__getitem__)
        image_count = count_required_images(
            [estimate.reference[index] for index in order],
            ensure_thumbnails(self.runner, [estimate.images[index] for index in order]),
            [estimate.sizes_wh[index] for index in order],
            self.model.detector,
            ensure_thumbnails(self.runner, calibration_images),
        )
        return [estimate.images[index] for index in sorted(order[:image_count])]
