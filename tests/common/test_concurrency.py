import os

import pytest

from converter.common import concurrency
from converter.common.concurrency import compute_pool_size, map_in_threads


@pytest.mark.parametrize(
    ("cgroup_files", "expected_count"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000", "memory.max": "max"}, 64),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "1000 100000"}, 1),
        ({"cpu.max": "9900000 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
        ({"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 100000}, 2),
        ({"memory.max": 1 << 20}, 1),
        ({"memory/memory.limit_in_bytes": 1 << 20}, 1),
    ],
)
def test_pool_size_respects_cgroup_limits(tmp_path, monkeypatch, cgroup_files, expected_count):
    monkeypatch.setattr(concurrency, "_CGROUP_DIRECTORY", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    for name, value in cgroup_files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    assert compute_pool_size(1 << 10) == expected_count


def test_threaded_map_keeps_order_and_bounds_its_read_ahead():
    consumed = []
    results = map_in_threads(lambda item: -item, (consumed.append(item) or item for item in range(1000)), 2)
    assert next(results) == 0 and len(consumed) <= 5
    assert list(results) == [-item for item in range(1, 1000)]
