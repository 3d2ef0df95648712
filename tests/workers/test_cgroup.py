"""The container's limits, read from files that stand in for both versions of cgroups."""

import os

import pytest

from support.cgroups import cgroup

V1 = "3:cpu,cpuacct:/pod\n2:memory:/pod"


@pytest.mark.parametrize(
    ("files", "membership", "cpus"),
    [
        ({"pod/cpu.max": "200000 100000"}, "0::/pod", 2),
        ({"pod/cpu.max": "max 100000", "cpu.max": "350000 100000"}, "0::/pod", 3),
        ({"pod/cpu.max": "50000 100000"}, "0::/pod", 1),
        ({"pod/cpu.max": "max 100000"}, "0::/pod", 160),
        ({"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 100000}, V1, 2),
        ({"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, V1, 160),
    ],
)
def test_cpus_follow_the_quota_on_a_large_host(tmp_path, monkeypatch, files, membership, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(160))
    assert cgroup(tmp_path, files, membership).cpus() == cpus


def test_memory_on_both_versions(tmp_path):
    v2 = {"pod/memory.max": 900, "pod/memory.stat": "anon 10\nfile 500\nshmem 2"}
    v1 = {"memory/memory.limit_in_bytes": 900, "memory/memory.stat": "total_rss 12\ntotal_cache 5"}
    for group in (cgroup(tmp_path / "2", v2), cgroup(tmp_path / "1", v1, V1)):
        assert (group.memory_limit, group.memory_used()) == (900, 12)
    assert cgroup(tmp_path / "none", {"pod/memory.max": "max"}).memory_limit is None


def test_a_resized_limit_and_reclaimable_slab(tmp_path):
    group = cgroup(
        tmp_path,
        {"pod/memory.max": 900, "pod/memory.stat": "anon 10\nkernel 50\nslab_reclaimable 45"},
    )
    (tmp_path / "pod/memory.max").write_text("500")
    group.refresh()
    assert (group.memory_limit, group.memory_used()) == (500, 15)
