"""Reads the container's CPU and memory limits, and its use of memory, from cgroup v2 or v1.

The two versions name their files differently. Both names are tried, and a missing file reads as
empty, so outside a container there is simply no limit.
"""

import os
from pathlib import Path

UNLIMITED = 1 << 60  # v1 spells "no limit" as a huge number


class Cgroup:
    """The control group of this process."""

    memory_limit: int | None  # in bytes, as of the last `refresh`

    def __init__(
        self, root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
    ) -> None:
        self._root = root
        self._groups: dict[str, str] = {}  # by controller on v1, and under "" on v2
        for line in _read(membership).splitlines():
            _, controllers, group = line.split(":", 2)
            for controller in controllers.split(","):
                self._groups[controller] = group.lstrip("/")
        self.refresh()

    def refresh(self) -> None:
        """Read the memory limit again, since a pod can be resized while it runs."""
        limits = []
        for folder in self._folders("memory"):
            for name in ("memory.max", "memory.limit_in_bytes"):
                text = _read(folder / name)
                if text.isdigit() and int(text) < UNLIMITED:
                    limits.append((int(text), folder))
        # Memory is counted in the group that has the tightest limit.
        self.memory_limit, self._memory_folder = min(limits, default=(None, self._root))

    def cpus(self) -> int:
        """Return how many whole CPUs this process can keep busy, by its affinity and its quota."""
        cpus = len(os.sched_getaffinity(0))
        for folder in self._folders("cpu"):
            if quota_and_period := _read(folder / "cpu.max"):
                quota, period = quota_and_period.split()
            else:
                quota = _read(folder / "cpu.cfs_quota_us")
                period = _read(folder / "cpu.cfs_period_us")
            if quota.isdigit():  # no quota is "max" on v2, and -1 on v1
                cpus = min(cpus, max(1, int(quota) // int(period)))
        return cpus

    def memory_used(self) -> int:
        """Return the bytes that the kernel cannot reclaim.

        That leaves out file pages, and so any weights that are mapped from a file.
        """
        stat = self._counters("memory.stat")
        keys = ("anon", "shmem", "kernel") if "anon" in stat else ("total_rss", "total_shmem")
        used = sum(stat.get(key, 0) for key in keys)
        if "kernel" in stat:
            used -= stat.get("slab_reclaimable", 0)
        return used

    def process_rooms(self) -> list[int]:
        """Return how many more processes or threads each of its groups with a limit allows."""
        rooms = []
        for folder in self._folders("pids"):
            limit, current = _read(folder / "pids.max"), _read(folder / "pids.current")
            if limit.isdigit() and current.isdigit():
                rooms.append(int(limit) - int(current))
        return rooms

    def oom_kills(self) -> int:
        """Return how many of the group's processes the OOM killer has ended."""
        events = self._counters("memory.events") or self._counters("memory.oom_control")
        return events.get("oom_kill", 0)

    def _folders(self, controller: str) -> list[Path]:
        """Return the folders of this process's group and those above it, whose limits all apply."""
        if controller in self._groups:  # v1 has a tree for each controller
            tree, group = self._root / controller, Path(self._groups[controller])
        else:
            tree, group = self._root, Path(self._groups.get("", ""))
        return [tree / path for path in (group, *group.parents)]

    def _counters(self, file_name: str) -> dict[str, int]:
        rows = (line.split() for line in _read(self._memory_folder / file_name).splitlines())
        return {key: int(value) for key, value in rows}


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
