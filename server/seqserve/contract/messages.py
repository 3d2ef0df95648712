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

import json
from dataclasses import dataclass, field
from typing import Any


class Message:
    def encode(self) -> bytes:
        line = json.dumps([type(self).__name__, vars(self)], allow_nan=False, separators=(",", ":"))
        return line.encode() + b"\n"


@dataclass
class Load(Message):
    factory: str  # "module:name" of a Stage
    config: dict[str, Any]


@dataclass
class Loaded(Message):
    info: dict[str, Any]
    can_fork: bool


@dataclass
class Start(Message):
    device: str
    threads: int


@dataclass
class Forked(Message):
    pid: int


@dataclass
class Ready(Message):
    pass


@dataclass
class StartFailed(Message):
    cause: str


@dataclass
class Run(Message):
    job: int
    payload: Any
    parts: list[Any] = field(default_factory=list)  # what earlier attempts already delivered


@dataclass
class Cancel(Message):
    job: int


@dataclass
class Progress(Message):
    batch_size: int
    device_bytes: int


@dataclass
class Part(Message):
    job: int
    value: Any


@dataclass
class Done(Message):
    job: int
    result: Any  # None answers a Cancel


@dataclass
class Failed(Message):
    """The worker dropped these jobs and is fit to go on."""

    jobs: list[int]
    reason: str  # exception, out_of_memory or not_a_number
    cause: str


@dataclass
class Dying(Message):
    cause: str


_KINDS = {kind.__name__: kind for kind in Message.__subclasses__()}


def decode(line: bytes) -> Message:
    kind, fields = json.loads(line)
    return _KINDS[kind](**fields)
