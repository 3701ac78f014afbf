"""The CPU and memory available to this process, and mapping a function over threads."""

import ctypes
import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_CGROUP_DIRECTORY = Path("/sys/fs/cgroup")


def _read_cgroup_limits(*names: str) -> list[int]:
    """Return the numbers in those cgroup files that exist. Unlimited values (`max`, -1) are omitted."""
    paths = filter(Path.exists, (_CGROUP_DIRECTORY / name for name in names))
    return [int(word) for path in paths for word in path.read_text().split() if word.isdigit()]


def count_usable_cores() -> int:
    """Return the number of cores that the CPU affinity and the cgroup's quota (v2 or v1) allow."""
    core_count = os.process_cpu_count() or 1
    match _read_cgroup_limits("cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"):
        case [quota, period]:
            return min(core_count, math.ceil(quota / period))
    return core_count


def get_available_memory() -> int:
    """Return the bytes that this process and its children can still allocate within the cgroup's limit."""
    import psutil

    limits = _read_cgroup_limits("memory.max", "memory/memory.limit_in_bytes")
    resident_bytes = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - resident_bytes for limit in limits)])


def release_memory() -> None:
    """Return freed heap memory to the system. glibc would keep gigabytes of it after tuning."""
    ctypes.CDLL(None).malloc_trim(0)


def compute_pool_size(bytes_per_worker: int) -> int:
    """Return the number of workers that fit the cores and the memory, at least 1."""
    return max(1, min(count_usable_cores(), get_available_memory() // bytes_per_worker))


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], workers: int | None = None
) -> Iterator[R]:
    """Yield `function(item)` in order, computed in threads, with at most 2 * `workers` results buffered."""
    workers = workers or count_usable_cores()
    pool = ThreadPoolExecutor(workers)
    try:
        yield from pool.map(function, items, buffersize=2 * workers)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
