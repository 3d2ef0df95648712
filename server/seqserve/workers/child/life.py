"""A child process: loads a stage, then forks workers or, if it cannot fork, becomes one."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import importlib
import os
import resource
import signal
import socket
import sys
import time
from typing import Any, Iterator, NoReturn

from seqserve.contract.devices import ranks
from seqserve.contract.errors import one_line
from seqserve.contract.messages import (
    DUMP_STACK,
    SOCKET_DESCRIPTOR,
    Forked,
    Load,
    Loaded,
    Start,
    StartFailed,
)
from seqserve.contract.stage import Stage
from seqserve.contract.wire import decode
from seqserve.workers import linux
from seqserve.workers.child import device
from seqserve.workers.child.channel import Channel
from seqserve.workers.child.loop import WorkerLoop, log_stack
from seqserve.workers.importing import importing


def resolve(name: str) -> Any:
    """The object that `module:attribute` names."""
    module, _, attributes = name.partition(":")
    found = importlib.import_module(module)
    for attribute in attributes.split("."):
        found = getattr(found, attribute)
    return found


def main(supervisor: int) -> NoReturn:
    linux.die_with(supervisor)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    faulthandler.enable()
    faulthandler.register(DUMP_STACK, chain=True)  # chained: the default action then ends us
    # Writing a core of gigabytes would hold up the replacement, and would store callers' text.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        _live(Channel(SOCKET_DESCRIPTOR), supervisor)
    except (EOFError, ConnectionError):
        _exit(0)
    except BaseException as error:
        log_stack(error)
        code = (error.code or 0) if isinstance(error, SystemExit) else 1
        _exit(code if isinstance(code, int) else 1)
    _exit(1)


def _exit(code: int) -> NoReturn:
    """Leave with no clean-up, which a broken CUDA context or a stray thread could block."""
    sys.stdout.flush()
    os._exit(code)


@contextlib.contextmanager
def _reporting_failure(channel: Channel) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        channel.send(StartFailed(one_line(error)))
        _exit(1)


def _live(channel: Channel, supervisor: int) -> None:
    (load,) = channel.receive()
    assert isinstance(load, Load)
    with _reporting_failure(channel), importing():
        stage: Stage = resolve(load.factory)(load.config)
    # A fork has only the thread that forked: locks held by the others would never be released.
    can_fork = linux.is_single_threaded() and not device.has_context()
    channel.send(Loaded(stage.info, stage.known_good, can_fork))
    gc.collect()
    linux.return_free_memory()
    gc.freeze()  # a worker's collections would otherwise touch, and so copy, the shared pages
    if can_fork:
        channel, start = _fork_on_request(channel, supervisor)
    else:
        (message,) = channel.receive()
        assert isinstance(message, Start)
        start = message
    linux.volunteer_for_oom_kill()
    loop = WorkerLoop(channel, ranks(start.device)[0])
    with _reporting_failure(channel):
        device.select(start)
        engine = stage.start(start.device, loop.progress)
    ready = device.report
    ready.helpers = tuple(getattr(engine, "helpers", ()))
    ready.device_bytes, ready.card_bytes = device.reserved_bytes(), device.card_bytes()
    channel.send(ready)
    loop.serve(engine)


def _fork_on_request(channel: Channel, supervisor: int) -> tuple[Channel, Start]:
    """The template's loop. It returns only in a new worker."""
    while True:
        line, attached, _, _ = channel.socket.recvmsg(4096, socket.CMSG_SPACE(4))  # 3.8's way
        if not line:
            raise EOFError
        descriptor = int.from_bytes(attached[0][2], sys.byteorder)
        between = os.fork()
        if between == 0:
            break
        os.close(descriptor)
        os.waitpid(between, 0)
    # Fork again and let the process between go, so that the supervisor adopts the worker.
    between = os.getpid()
    if os.fork():
        os._exit(0)
    os.setsid()
    while os.getppid() == between:
        time.sleep(0.001)
    linux.die_with(supervisor)
    channel.socket.close()
    channel = Channel(descriptor)
    channel.send(Forked(os.getpid()))
    start = decode(line)
    assert isinstance(start, Start)
    return channel, start
