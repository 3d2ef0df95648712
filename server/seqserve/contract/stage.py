"""The interface between a worker and the model code that it runs.

A Stage is built once, in the template, and holds what its workers share, such as the weights. In
each worker it makes an Engine, which runs the jobs.
"""

from __future__ import annotations

from typing import Any, Callable, Collection, Protocol

from seqserve.contract.messages import RunJob, WorkerMessage


class Engine(Protocol):
    """Holds a worker's jobs, and advances them in short steps.

    Two more members are optional. `helpers` lists the pids of a group's other ranks, and
    `take_stats()` returns the engine's statistics since the last call.
    """

    @property
    def batch(self) -> Collection[int]:
        """The ids of the jobs in the current step, which are dropped if that step raises."""

    @property
    def headway(self) -> int:
        """A counter that rises with each step that brings a job nearer to its end."""

    def add(self, job: RunJob) -> None:
        """Take on a job. Its work is done in later steps."""

    def remove(self, job: int) -> None:
        """Forget a job that has ended, failed or been cancelled."""

    def step(self) -> list[WorkerMessage]:
        """Do a bounded amount of work, and return any Part, Done and Failed messages.

        The worker then calls `remove` for each job that is done or has failed.
        """

    def shrink(self) -> None:
        """Keep later batches smaller than the current one, which has run out of memory."""


class Stage(Protocol):
    """A loaded model, built from a config. Building it must not start threads or touch CUDA."""

    info: Any  # facts for the front, which must be equal for every load of the same model
    known_good: Any  # the payload of a job that any healthy worker passes

    def start(self, device: str, progress: Callable[[], None]) -> Engine:
        """Return this worker's engine, after it has passed a real inference.

        A step that can be slow must call `progress` as it goes, or it is taken for a hang.
        """
