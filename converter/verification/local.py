"""Running inference on this machine's cores."""

from collections.abc import Generator
from pathlib import Path

from converter.backends.process import ToolkitProcesses
from converter.common.concurrency import compute_pool_size, map_in_threads
from converter.verification.pair import ImageResult, ImageTask, ModelPair, PairRunner

_BYTES_PER_INPUT_PIXEL = 1000
_IMAGES_PER_WORKER = 8
"""With fewer, a simulator's startup costs more than it saves."""


def count_local_workers(pair: ModelPair, image_count: int) -> int:
    """Return the number of threads that the cores, the memory and `image_count` allow."""
    width, height = pair.detector.input.size_wh
    bytes_per_worker = _BYTES_PER_INPUT_PIXEL * width * height + pair.quantized.estimate_engine_bytes()
    return min(compute_pool_size(bytes_per_worker), -(-image_count // _IMAGES_PER_WORKER))


def run_locally(pair: ModelPair, tasks: list[ImageTask], scratch: Path, logs: Path) -> Generator[ImageResult]:
    with ToolkitProcesses(scratch, logs) as processes:
        yield from map_in_threads(
            PairRunner(pair, processes).run_task, tasks, count_local_workers(pair, len(tasks))
        )
