"""What a worker asks of the code that it runs."""

from __future__ import annotations

from typing import Any, Callable, Collection, Protocol

from seqserve.contract.messages import Message, Run


class Engine(Protocol):
    """Holds a worker's jobs and advances them in short steps."""

    @property
    def batch(self) -> Collection[int]:
        """The jobs of the current step: those to drop if it raises."""

    @property
    def headway(self) -> int:
        """It rises with each step that brings a job nearer to its end."""

    def add(self, job: Run) -> None: ...

    def remove(self, job: int) -> None: ...

    def step(self) -> list[Message]:
        """Do a bounded piece of work. Jobs reported Done or Failed are then removed."""

    def shrink(self) -> None:
        """The current batch ran out of memory: keep later ones smaller."""


class Stage(Protocol):
    """Built once, in the template, from a config. It must not start threads or touch CUDA."""

    info: Any  # for the front. It must be equal for every load of the same model.
    known_good: Any  # the payload of a job that any healthy worker passes

    def start(self, device: str, progress: Callable[[], None]) -> Engine:
        """Called in each worker. Returns after a real inference has passed.

        A step that can be slow calls `progress` as it goes, or it is taken for a hang.
        """
