"""What the front keeps about a job, so that the job can be replayed and its caller answered."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from seqserve.workers.blame import Job


@dataclass
class Submission:
    """A job with its payload, its caller's callbacks and the future of its result."""

    job: Job
    payload: Any
    result: asyncio.Future[Any]
    on_part: Callable[[Any], None] | None
    on_start: Callable[[], None] | None
    on_rows: Callable[[int], None] | None
    request_id: str
    parts: list[Any] = field(default_factory=list)  # streamed so far, for a replay to go on from
    submitted_at: float | None = field(default_factory=time.monotonic)  # None once it has started
    # These two add up the supervisor's ticks, and so leave out a pause of the whole container.
    ownerless_seconds: float = 0.0  # since its caller left
    cancelled_seconds: float | None = None  # since its worker was told to drop it

    def notify(self, callback: Callable[..., None] | None, *arguments: Any) -> None:
        """Call one of the callbacks, if it is set and the caller still waits.

        An exception from it fails this job, and not the loop that serves the worker.
        """
        if callback and not self.result.done():
            try:
                callback(*arguments)
            except Exception as error:
                self.result.set_exception(error)

    def fail(self, error: Exception) -> None:
        """Raise `error` to the caller, if it still waits."""
        if not self.result.done():
            self.result.set_exception(error)
