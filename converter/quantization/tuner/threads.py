"""Parallelism whose result does not depend on the core count.

PyTorch splits a sum among threads, so its last bits depend on the thread count, and rounding amplifies them
into different weights. Here each operator runs on one thread. Whole batches or blocks run in parallel
instead, and their results are combined in a fixed order.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch

from converter.common.concurrency import compute_pool_size, map_in_threads

_MAX_WORKERS = 8
_BYTES_PER_WORKER = 1 << 30


@contextmanager
def use_single_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(before)


def map_on_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map `function` over `items` on threads, in order. Call it inside `use_single_thread`."""

    def run_item(item: T) -> R:
        torch.set_num_threads(1)  # OpenMP keeps this setting for each thread.
        torch.set_flush_denormal(True)
        return function(item)

    return map_in_threads(run_item, items, min(compute_pool_size(_BYTES_PER_WORKER), _MAX_WORKERS))
