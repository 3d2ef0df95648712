"""What to do when a process cannot start. Plain policy: no processes, no clocks.

Deaths that inputs cause are not counted here, so no stream of inputs can end the server.
"""

from dataclasses import dataclass

FIRST_DELAY = 0.5
LONGEST_DELAY = 30.0
ATTEMPTS = 6


@dataclass
class RestartPolicy:
    failures: int = 0  # in a row

    def started(self) -> None:
        self.failures = 0

    def failed(self, stage_has_worker: bool) -> float | None:
        """Seconds until the next attempt, or None to give up. A stage that serves never does."""
        self.failures += 1
        if self.failures >= ATTEMPTS and not stage_has_worker:
            return None
        return min(FIRST_DELAY * 2.0 ** min(self.failures - 1, 16), LONGEST_DELAY)
