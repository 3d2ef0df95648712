"""What the supervisor knows about each worker, and about the slot that the worker fills."""

import math
from dataclasses import dataclass, field
from typing import Literal

from seqserve.contract.errors import ExceptionReport
from seqserve.contract.messages import Ready
from seqserve.workers import linux
from seqserve.workers.process import Process


@dataclass(eq=False)
class Slot:
    """One entry of the `devices` setting, which one worker after another serves."""

    device: str
    has_standby: bool = False
    restarts: int = 0
    vacant_since: float | None = None  # when its last serving worker ended, by time.monotonic
    failed_starts: int = 0  # in a row
    lacks_standby: bool = False  # its standby has failed to start, and is being tried again
    cache_blocks: int = 0  # of the KV cache that its first worker planned, which later ones copy
    fallback: str = ""  # why its workers are not to try the GPU kernels


@dataclass(frozen=True)
class Death:
    """Why a worker ended."""

    # A metric's label: crash, hang, stuck, broken, retired, out_of_memory or over_limit.
    reason: str
    cause: str  # the detail, for the log and /status
    is_blameless: bool = False  # its inputs are not the cause, as when a signal stopped it
    exception: ExceptionReport | None = None  # the last that it raised, for the log


@dataclass(eq=False)
class Worker:
    """One worker, from before its process exists until that process has gone."""

    slot: Slot
    process: Process | None = field(default=None, repr=False)
    state: Literal["starting", "standby", "ready"] = "starting"
    report: Ready = field(default_factory=Ready)  # what it said when it had started
    initial_bytes: int = 0  # its anonymous memory at that time
    initial_resident_bytes: int = 0
    # The growth past which a kill for memory is its inputs' own doing.
    memory_share: float = math.inf
    sibling_bytes: int | None = None  # as it was last told them, on a GPU
    cpu_ticks: int = 0  # as the supervisor last saw them, for a helper
    is_retiring: bool = False  # it has grown too much, and is replaced once it is idle
    death: Death | None = None  # set if the cause is known before the process has exited
    silent_seconds: float = 0.0  # for which it has held jobs since its last message
    # These three are as it last reported them.
    stuck_seconds: float = 0.0
    device_bytes: int = 0
    cache_use: float = 0.0  # stale once it has no job

    @property
    def pid(self) -> int | None:
        return self.process.pid if self.process else None

    @property
    def takes_jobs(self) -> bool:
        """Whether it may be given new jobs."""
        return self.state == "ready" and not self.is_retiring and not self.death

    def memory(self) -> linux.MemoryUse:
        """Return the memory of its process and, in a group, of the other ranks' processes."""
        uses = [linux.memory(pid) for pid in self._pids()]
        return linux.MemoryUse(
            resident=sum(use.resident for use in uses),
            anonymous=sum(use.anonymous for use in uses),
        )

    def grown_bytes(self) -> int:
        """Return the anonymous memory that it has gained, which replacing it would give back."""
        if self.state == "starting":
            return 0
        return max(0, self.memory().anonymous - self.initial_bytes)

    def has_passed_its_share(self) -> bool:
        """Return whether it has grown so much that memory would be short even with no neighbour."""
        peak_bytes = self.process.peak_resident_bytes if self.process else 0
        return max(self.grown_bytes(), peak_bytes - self.initial_resident_bytes) > self.memory_share

    def kill(self, reason: str, cause: str, blames: bool = True) -> None:
        """Kill it, unless it is already dying. `blames`: its inputs may be the cause.

        The pool sees this death as it sees any other, and gives it this reason and cause.
        """
        if not self.process or self.death:
            return
        if reason == "hang":
            was_stopped = any(map(linux.is_stopped, self._pids()))
            self.death = Death(reason, cause, is_blameless=was_stopped)
            self.process.kill_with_stack()
        else:
            self.death = Death(reason, cause, is_blameless=not blames)
            self.process.kill()

    def _pids(self) -> tuple[int, ...]:
        return (self.process.pid, *self.process.helpers) if self.process else ()
