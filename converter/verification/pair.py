"""Running the float and the quantized model on one image, from any number of threads."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from converter.backends.interface import Backend, Engine
from converter.backends.process import ToolkitProcesses
from converter.dataset.inputs import load_pixels
from converter.runtime.detections import Detections
from converter.runtime.postprocessing import postprocess_outputs
from converter.runtime.spec import Detector
from converter.verification.head_error import compute_head_sums


@dataclass(frozen=True)
class ModelPair:
    """The two models to compare, and how their outputs become detections."""

    reference: Backend
    quantized: Backend
    detector: Detector
    score_floor: float


@dataclass(frozen=True)
class ImageTask:
    """One image, and what to compute besides the quantized model's detections."""

    path: Path
    digest: str
    run_float: bool
    compare_heads: bool


@dataclass(frozen=True)
class ImageResult:
    """The result of a task. It holds no pixels and no raw outputs, so it is small."""

    digest: str
    size_wh: tuple[int, int]
    reference: Detections | None
    quantized: Detections
    head_sums: np.ndarray | None


class EnginePool:
    """A backend's engines, opened on first use: one for all threads, or one for each."""

    def __init__(self, backend: Backend, processes: ToolkitProcesses) -> None:
        self._backend, self._processes = backend, processes
        self._lock = threading.Lock()
        self._idle_engines: list[Engine] = []

    def __call__(self, pixels: np.ndarray) -> list[np.ndarray]:
        with self._borrow_engine() as engine:
            return engine(pixels)

    def open_first_engine(self) -> EnginePool:
        """Open the first engine now, so that a fault shows before any work is done."""
        with self._borrow_engine():
            return self

    @contextmanager
    def _borrow_engine(self) -> Iterator[Engine]:
        if self._backend.is_thread_safe:
            with self._lock:
                self._idle_engines = self._idle_engines or [self._backend.open_engine(self._processes)]
            yield self._idle_engines[0]
            return
        with self._lock:
            engine = self._idle_engines.pop() if self._idle_engines else None
        engine = engine or self._backend.open_engine(self._processes)
        yield engine
        self._idle_engines.append(engine)


class PairRunner:
    """Runs tasks on a pair of models, until `processes` is closed."""

    def __init__(self, pair: ModelPair, processes: ToolkitProcesses) -> None:
        self._pair = pair
        self._reference = EnginePool(pair.reference, processes)
        self._quantized = EnginePool(pair.quantized, processes)

    def run_task(self, task: ImageTask) -> ImageResult:
        detector, score_floor = self._pair.detector, self._pair.score_floor
        pixels, transform = load_pixels(task.path, detector.input)
        quantized = self._quantized(pixels)
        reference = self._reference(pixels) if task.run_float or task.compare_heads else None
        return ImageResult(
            task.digest,
            transform.image_wh,
            postprocess_outputs(reference, detector, transform, score_floor) if reference else None,
            postprocess_outputs(quantized, detector, transform, score_floor),
            compute_head_sums(reference, quantized, detector, score_floor)
            if reference and task.compare_heads
            else None,
        )
