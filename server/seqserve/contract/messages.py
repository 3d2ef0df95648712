"""What the supervisor and its children say to each other: a line of JSON a message.

supervisor                child
Load            ->
                <-        Loaded or StartFailed
Start           ->        a template forks, and the fork says Forked on a socket of its own
                <-        Ready or StartFailed
Run, Cancel     ->
                <-        Progress, Part, Done, Failed, Dying
"""

from __future__ import annotations

import signal
from dataclasses import dataclass, field
from typing import Any, Tuple

from seqserve.contract.wire import wire

SOCKET_DESCRIPTOR = 3  # a child's end of its socket
DUMP_STACK = signal.SIGUSR1
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")

Lane = Tuple[str, int]  # a caller, and a number for one of its requests
NO_LANE = ("", 0)


class Message:
    pass


@wire
@dataclass
class Load(Message):
    factory: str  # "module:name" of a Stage
    config: dict[str, Any]


@wire
@dataclass
class Loaded(Message):
    info: Any
    known_good: Any  # a job's payload
    can_fork: bool


@wire
@dataclass
class Start(Message):
    device: str
    threads: int
    to_come: int = 0  # workers that will start on this device after it, as its standby does
    pages: int = 0  # of the KV cache, once an earlier worker there has planned that
    fallback: str = ""  # why it is not to try the GPU kernels


@wire
@dataclass
class Forked(Message):
    pid: int


@wire
@dataclass
class Ready(Message):
    helpers: tuple[int, ...] = ()  # the processes of its group's other ranks
    device_bytes: int = 0  # that it holds on its GPU
    card_bytes: int = 0  # that the GPU has
    pages: int = 0  # of its KV cache, if it planned that
    kernels: str | None = None  # of a GPU
    fallback: str = ""  # why it lacks those, or its CUDA graphs


@wire
@dataclass
class StartFailed(Message):
    cause: str


@wire
@dataclass
class Run(Message):
    job: int
    payload: Any
    parts: list[Any] = field(default_factory=list)  # what earlier attempts already delivered
    lane: tuple[str, int] = NO_LANE
    submitted: float | None = None  # by time.monotonic, which processes share. None for a replay


@wire
@dataclass
class Cancel(Message):
    job: int


@wire
@dataclass
class Tally:
    """A generator's work since its last Progress."""

    cache_use: float = 0.0  # from 0 to 1, now
    drafted: int = 0  # tokens
    accepted: int = 0
    preempted: int = 0  # jobs
    first_token_seconds: list[float] = field(default_factory=list)
    rows: list[tuple[int, int]] = field(default_factory=list)  # of logits, for each job
    # Of wide passes: the encoder's time for a token, and the decoder's for a row.
    token_seconds: list[float] = field(default_factory=list)
    row_seconds: list[float] = field(default_factory=list)


@wire
@dataclass
class Progress(Message):
    batch_size: int
    device_bytes: int
    tally: Tally | None = None
    stuck_seconds: float = 0.0  # in steps that made no headway, since the last that did


@wire
@dataclass
class Part(Message):
    job: int
    value: Any


@wire
@dataclass
class Done(Message):
    job: int
    result: Any  # None answers a Cancel


@wire
@dataclass
class Failed(Message):
    """The worker dropped these jobs and is fit to go on."""

    jobs: list[int]
    reason: str  # exception, out_of_memory or not_a_number
    cause: str


@wire
@dataclass
class Dying(Message):
    cause: str
