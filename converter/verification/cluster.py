"""Running inference on a Dask cluster. Models and images travel as bytes, so no disk is shared."""

import shutil
import tempfile
import threading
import warnings
import weakref
from collections.abc import Generator
from dataclasses import replace
from itertools import batched, islice
from pathlib import Path
from typing import Any

from converter.backends.process import ToolkitProcesses
from converter.common.error_codes import ErrorCode
from converter.common.errors import ToolError, Yolo2RknnError
from converter.common.version import __version__
from converter.dataset.image_path import copy_bit_depth
from converter.verification.pair import ImageResult, ImageTask, ModelPair, PairRunner

_CONNECT_TIMEOUT_SECONDS = 10
_WORKER_TIMEOUT_SECONDS = 60
_IMAGES_PER_TASK = 4
_unpack_lock = threading.Lock()


class WorkerBundle:
    """All that a worker needs. It unpacks on first use, and cleans up when the cluster releases it."""

    def __init__(self, pair: ModelPair, version: str, files: dict[str, bytes]) -> None:
        self._packed = (pair, version, files)
        self._unpacked: tuple[PairRunner, Path] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerBundle, self._packed

    def open(self) -> tuple[PairRunner, Path]:
        """Return the worker's runner, and its directory for files."""
        with _unpack_lock:
            self._unpacked = self._unpacked or self._unpack_files()
        return self._unpacked

    def _unpack_files(self) -> tuple[PairRunner, Path]:
        pair, version, files = self._packed
        if version != __version__:
            raise ToolError(
                f"A worker has yolo2rknn {__version__}, and this is {version}.",
                "Run the same Docker image on all machines.",
                ErrorCode.CLUSTER_FAILED,
                {"worker_version": __version__, "version": version},
            )
        directory = Path(tempfile.mkdtemp(prefix="yolo2rknn-"))
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        processes = ToolkitProcesses(directory, logs=Path(tempfile.gettempdir()))
        weakref.finalize(self, processes.close)
        for name, content in files.items():
            (directory / name).parent.mkdir(exist_ok=True)
            (directory / name).write_bytes(content)
        reference, quantized = (
            backend.with_worker_directory(directory, processes)
            for backend in (pair.reference, pair.quantized)
        )
        return PairRunner(replace(pair, reference=reference, quantized=quantized), processes), directory


def _read_model_files(pair: ModelPair) -> dict[str, bytes]:
    files = pair.reference.list_worker_files() | pair.quantized.list_worker_files()
    return {name: path.read_bytes() for name, path in files.items()}


def _run_chunk(bundle: WorkerBundle, tasks: tuple[ImageTask, ...], images: list[bytes]) -> list[ImageResult]:
    runner, directory = bundle.open()
    results = []
    for task, content in zip(tasks, images, strict=True):
        with tempfile.NamedTemporaryFile(dir=directory) as file:
            Path(file.name).write_bytes(content)
            results.append(runner.run_task(replace(task, path=copy_bit_depth(task.path, Path(file.name)))))
    return results


def run_on_cluster(pair: ModelPair, tasks: list[ImageTask], address: str) -> Generator[ImageResult]:
    """A killed worker's tasks run again elsewhere, because the scheduler keeps the bundle's bytes."""
    try:
        import distributed
    except ImportError:
        raise ToolError(
            "--scheduler needs Dask, which is not installed.",
            "Install yolo2rknn with its dask extra.",
            ErrorCode.LIBRARY_MISSING,
        ) from None
    try:
        with distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False) as client:
            client.wait_for_workers(1, timeout=_WORKER_TIMEOUT_SECONDS)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                bundle = client.submit(WorkerBundle, pair, __version__, _read_model_files(pair), pure=False)
            chunks = batched(tasks, _IMAGES_PER_TASK, strict=False)
            running = distributed.as_completed(loop=client.loop)
            while True:
                free_slot_count = 3 * max(1, sum(client.nthreads().values())) - running.count()
                for chunk in islice(chunks, max(0, free_slot_count)):
                    images = [task.path.read_bytes() for task in chunk]
                    running.add(client.submit(_run_chunk, bundle, chunk, images, pure=False))
                if running.is_empty():
                    return
                yield from next(running).result()
    except Yolo2RknnError:
        raise
    except Exception as error:
        raise ToolError(
            t"The Dask cluster at {address} failed: {type(error).__name__}: {str(error)[:300]}",
            "Check the address, and that its workers run this same yolo2rknn. Finished images are cached.",
            ErrorCode.CLUSTER_FAILED,
        ) from error
