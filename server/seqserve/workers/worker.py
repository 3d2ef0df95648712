"""What the supervisor knows about a worker."""

from dataclasses import dataclass, field
from typing import Literal

from seqserve.contract.messages import Ready
from seqserve.workers import linux
from seqserve.workers.process import Process


@dataclass(eq=False)
class Slot:
    """One entry of `devices`: a place that one worker after another fills."""

    device: str
    restarts: int = 0
    vacant_since: float | None = None
    failed_starts: int = 0  # in a row
    places: int = 1  # for workers: 2 with a standby
    pages: int = 0  # as in Start
    fallback: str = ""


@dataclass(eq=False)
class Worker:
    slot: Slot
    process: Process | None = field(default=None, repr=False)
    state: Literal["starting", "standby", "ready"] = "starting"
    retiring: bool = False
    silent_seconds: float = 0.0  # spent holding jobs since its last message
    verdict: tuple[str, str] | None = None  # reason and cause, when they precede the exit
    is_blameless: bool = False  # its inputs are not why it was killed, as when a signal stopped it
    stuck_seconds: float = 0.0  # as last told
    device_bytes: int = 0
    report: Ready = field(default_factory=Ready)
    ready_bytes: int = 0
    cache_use: float = 0.0  # as last told, which is stale once it has no job

    @property
    def pid(self) -> int | None:
        return self.process.pid if self.process else None

    @property
    def takes_jobs(self) -> bool:
        return self.state == "ready" and not self.retiring and not self.verdict

    def memory(self) -> tuple[int, int]:
        """Resident and anonymous bytes."""
        pids = (self.pid, *self.process.helpers) if self.process and self.pid else ()
        each = [linux.memory(pid) for pid in pids]
        return sum(own for own, _ in each), sum(own for _, own in each)

    def grown_bytes(self) -> int:
        """Anonymous memory gained since it was ready: what replacing it would give back."""
        return 0 if self.state == "starting" else max(0, self.memory()[1] - self.ready_bytes)

    def kill(self, reason: str, cause: str, blames: bool = True) -> None:
        """The pool sees the death as it sees any other, with this as the explanation."""
        if self.process and not self.verdict:
            self.verdict = (reason, cause)
            self.is_blameless = not blames
            if reason == "hang":
                self.is_blameless = any(
                    map(linux.is_stopped, (self.process.pid, *self.process.helpers))
                )
                self.process.kill_with_stack()
            else:
                self.process.kill()
