"""The messages between the supervisor and its children. Each travels as a line of JSON.

    supervisor             child
    Load             ->
                     <-    Loaded or StartFailed
    Start            ->    a template forks, and the fork says Forked on a socket of its own
                     <-    Ready or StartFailed
    RunJob, Cancel   ->
                     <-    Progress, Part, Done, Failed, Dying

A field named `job` holds the job's id, and one named `jobs` a list of ids.
"""

from __future__ import annotations

import json
import signal
from dataclasses import dataclass, field
from typing import Any, Tuple

from seqserve.contract.errors import ExceptionReport
from seqserve.contract.wire import wire

SOCKET_DESCRIPTOR = 3  # where a new child finds its end of the socket
DUMP_STACK = signal.SIGUSR1  # makes a child write its Python stack and end
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")

# Says whose job it is, so that jobs can take turns: a caller, and a number for one of its requests.
Lane = Tuple[str, int]
NO_LANE = ("", 0)


class WorkerMessage:
    """The base of every message."""


# Starting


@wire
@dataclass
class Load(WorkerMessage):
    """Tells a new child to build its stage."""

    factory: str  # the Stage's class, as "module:name"
    config: dict[str, Any]


@wire
@dataclass
class Loaded(WorkerMessage):
    """The child has built its stage, and is now a template."""

    info: Any  # the stage's facts, for the front
    known_good: Any  # the payload of a job that any healthy worker passes
    can_fork: bool  # if not, a Start makes this very process the worker


@wire
@dataclass
class Start(WorkerMessage):
    """Asks a template for a worker."""

    device: str
    threads: int
    workers_to_come: int = 0  # that will start on this device after it, as its standby does
    cache_blocks: int = 0  # the size of the KV cache, once an earlier worker there has planned that
    fallback: str = ""  # if set, it is not to try the GPU kernels, and this says why


@wire
@dataclass
class Forked(WorkerMessage):
    """A new worker's first message."""

    pid: int


@wire
@dataclass
class Ready(WorkerMessage):
    """The worker has passed a real inference, and can take jobs."""

    helpers: tuple[int, ...] = ()  # the pids of its group's other ranks
    device_bytes: int = 0  # the GPU memory that it holds
    card_bytes: int = 0  # the GPU's whole memory
    has_bfloat16: bool = False  # its GPU computes in that type
    cache_blocks: int = 0  # the size of its KV cache, if it planned that
    has_room_for_standby: bool = True  # by that plan
    kernels: str | None = None  # the name of the GPU kernels that it runs
    fallback: str = ""  # why it lacks those, or its CUDA graphs


@wire
@dataclass
class StartFailed(WorkerMessage):
    """The stage could not load or start, and the child is about to exit."""

    cause: str
    error_number: int | None = None  # the errno, if a system call failed


# Serving


@wire
@dataclass
class RunJob(WorkerMessage):
    """Gives a worker a job."""

    job: int
    payload: Any
    parts: list[Any] = field(default_factory=list)  # what earlier attempts have already streamed
    lane: tuple[str, int] = NO_LANE
    submitted: float | None = None  # by time.monotonic, which processes share. None for a replay.


@wire
@dataclass(frozen=True)
class HelperCall:
    """The payload of a helper's job. What it carries may be a caller's, so that stays a string."""

    method: str
    arguments_json: str

    @classmethod
    def of(cls, method: str, arguments: dict[str, Any]) -> HelperCall:
        return cls(method, json.dumps(arguments))


@wire
@dataclass(frozen=True)
class HelperResult:
    """The result of a helper's job."""

    value_json: str
    is_out_of_memory: bool = False

    @property
    def value(self) -> Any:
        return json.loads(self.value_json)


@wire
@dataclass
class Siblings(WorkerMessage):
    """Tells a worker how much the server's other workers now hold on its GPU."""

    device_bytes: int


@wire
@dataclass
class Cancel(WorkerMessage):
    """Tells a worker to drop a job. It answers with a Done that has no result."""

    job: int


@wire
@dataclass
class GeneratorStats:
    """A generator's work since its last Progress, for the metrics and for admission's forecasts."""

    cache_use: float = 0.0  # the part of the KV cache that is in use now, from 0 to 1
    drafted: int = 0  # tokens that were guessed
    accepted: int = 0  # guesses that were right
    preempted: int = 0  # jobs that had to give up their share of the KV cache
    first_token_seconds: list[float] = field(default_factory=list)
    rows: list[tuple[int, int]] = field(default_factory=list)  # a job's id and its rows of logits
    # The encoder's time for a token and the decoder's for a row, measured only in wide passes.
    token_seconds: list[float] = field(default_factory=list)
    row_seconds: list[float] = field(default_factory=list)


@wire
@dataclass
class Progress(WorkerMessage):
    """A busy worker's heartbeat."""

    batch_size: int
    device_bytes: int
    stats: GeneratorStats | None = None
    stuck_seconds: float = 0.0  # spent in steps that made no headway, since the last that did


@wire
@dataclass
class PartialResult(WorkerMessage):
    """The next part of a streamed job's result."""

    job: int
    value: Any


@wire
@dataclass
class Done(WorkerMessage):
    """A job has ended."""

    job: int
    result: Any  # None if the job was cancelled


@wire
@dataclass
class Failed(WorkerMessage):
    """The worker has dropped these jobs after an error, and is fit to go on."""

    jobs: list[int]
    reason: str  # exception, out_of_memory or not_a_number
    cause: str  # the detail, for the log
    exception: ExceptionReport | None = None


@wire
@dataclass
class Dying(WorkerMessage):
    """The worker's device is broken, and the worker is about to exit."""

    cause: str
    exception: ExceptionReport | None = None  # that the step raised as the device broke
