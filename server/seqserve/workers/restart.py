"""Exponential back-off for a process that cannot start. It has no processes and no clocks.

Deaths that inputs cause are not counted here, so no stream of inputs can end the server.
"""

from dataclasses import dataclass

FIRST_DELAY = 0.5  # seconds
LONGEST_DELAY = 30.0
ATTEMPTS = 6
_MAX_DOUBLINGS = 16  # keeps the power from overflowing after very many failures


@dataclass
class RestartPolicy:
    """Counts the failed starts in a row, and says how long to wait after each."""

    failures: int = 0

    def started(self) -> None:
        """Reset the back-off."""
        self.failures = 0

    def failed(self, may_give_up: bool) -> float | None:
        """Return the seconds until the next attempt, or None to give up."""
        self.failures += 1
        if self.failures >= ATTEMPTS and may_give_up:
            return None
        doublings = min(self.failures - 1, _MAX_DOUBLINGS)
        return min(FIRST_DELAY * 2.0**doublings, LONGEST_DELAY)
