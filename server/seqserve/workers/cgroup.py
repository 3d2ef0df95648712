"""The container's CPU and memory limits, from cgroup v2 or v1."""

import os
from pathlib import Path

UNLIMITED = 1 << 60  # v1 spells "no limit" as a huge number


class Cgroup:
    def __init__(
        self, root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
    ) -> None:
        self._root = root
        self._paths: dict[str, str] = {}  # controller, or "" on v2 -> this process's group
        for line in _read(membership).splitlines():
            _, controllers, path = line.split(":", 2)
            self._paths.update(dict.fromkeys(controllers.split(","), path.lstrip("/")))
        self.refresh()

    def refresh(self) -> None:
        """A pod's limit can be resized while it runs."""
        limits = [
            (int(text), folder)
            for folder in self._folders("memory")
            for text in (_read(folder / "memory.max"), _read(folder / "memory.limit_in_bytes"))
            if text.isdigit() and int(text) < UNLIMITED
        ]
        self.memory_limit: int | None
        self.memory_limit, self._memory = min(limits, default=(None, self._root))

    def _folders(self, controller: str) -> list[Path]:
        """This process's group and those above it: a limit on any of them applies."""
        version_1 = controller in self._paths
        top = self._root / controller if version_1 else self._root
        group = Path(self._paths.get(controller if version_1 else "", ""))
        return [top / path for path in (group, *group.parents)]

    def cpus(self) -> int:
        """Whole CPUs that this process can keep busy."""
        counts = [len(os.sched_getaffinity(0))]
        for folder in self._folders("cpu"):
            quota, period = _read(folder / "cpu.max").split() or (
                _read(folder / "cpu.cfs_quota_us"),
                _read(folder / "cpu.cfs_period_us"),
            )
            if quota.isdigit():
                counts.append(max(1, int(quota) // int(period)))
        return min(counts)

    def memory_used(self) -> int:
        """Bytes that the kernel cannot reclaim. File pages, mapped weights among them, it can."""
        stat = self._counters("memory.stat")
        keys = ("anon", "shmem", "kernel") if "anon" in stat else ("total_rss", "total_shmem")
        return sum(stat.get(key, 0) for key in keys) - stat.get("slab_reclaimable", 0) * (
            "kernel" in stat
        )

    def oom_kills(self) -> int:
        events = self._counters("memory.events") or self._counters("memory.oom_control")
        return events.get("oom_kill", 0)

    def _counters(self, name: str) -> dict[str, int]:
        rows = (line.split() for line in _read(self._memory / name).splitlines())
        return {key: int(value) for key, value in rows}


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
