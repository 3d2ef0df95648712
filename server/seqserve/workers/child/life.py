"""The life of a child process, from loading its stage to serving jobs.

A new child is a template: it loads the stage, and then forks a worker for each Start that it is
sent. If it cannot be forked safely, it becomes the worker itself.
"""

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
    WorkerMessage,
)
from seqserve.contract.stage import Stage
from seqserve.contract.wire import decode
from seqserve.workers import linux
from seqserve.workers.child import device
from seqserve.workers.child.channel import Channel
from seqserve.workers.child.loop import WorkerLoop, log_stack
from seqserve.workers.importing import infrequent_gc

MAX_START_BYTES = 4096
DESCRIPTOR_BYTES = 4  # a C int
ADOPTION_POLL_SECONDS = 0.001


def import_object(name: str) -> Any:
    """Import and return the object that `module:attribute` names. The attribute may be dotted."""
    module_name, _, attributes = name.partition(":")
    target = importlib.import_module(module_name)
    for attribute in attributes.split("."):
        target = getattr(target, attribute)
    return target


def main(supervisor_pid: int) -> NoReturn:
    """Run this process as a child of the supervisor, and exit when either side is done."""
    linux.die_with(supervisor_pid)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    faulthandler.enable()
    # Chained, so that the signal's default action ends the process after the dump.
    faulthandler.register(DUMP_STACK, chain=True)
    # Writing a core of gigabytes would hold up the replacement, and would store callers' text.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        _load_and_serve(Channel(SOCKET_DESCRIPTOR), supervisor_pid)
    except (EOFError, ConnectionError):  # the supervisor has closed its end
        _exit(0)
    except SystemExit as error:
        log_stack(error)
        code = error.code or 0
        _exit(code if isinstance(code, int) else 1)
    except BaseException as error:
        log_stack(error)
    _exit(1)


def _load_and_serve(channel: Channel, supervisor_pid: int) -> None:
    """Be a template, and then a worker. This returns only when the worker's device is broken."""
    (load,) = channel.receive()
    assert isinstance(load, Load)
    with _reporting_start_failure(channel), infrequent_gc():
        stage: Stage = import_object(load.factory)(load.config)
    # A fork has only the thread that forked: locks held by the others would never be released.
    can_fork = linux.is_single_threaded() and not device.has_context()
    channel.send(Loaded(stage.info, stage.known_good, can_fork))
    gc.collect()
    linux.return_free_memory()
    gc.freeze()  # a worker's collections would otherwise touch, and so copy, the shared pages

    if can_fork:
        channel, start = _fork_on_request(channel, supervisor_pid)
    else:
        (start,) = channel.receive()
    assert isinstance(start, Start)
    _run_worker(stage, channel, start)


def _fork_on_request(channel: Channel, supervisor_pid: int) -> tuple[Channel, WorkerMessage]:
    """Fork a worker for each Start that arrives, for as long as the template lives.

    This returns only in a new worker, with that worker's own channel and its Start.
    """
    while True:
        line, worker_descriptor = _receive_with_descriptor(channel.socket)
        worker_channel = Channel(worker_descriptor)
        try:
            intermediate_pid = os.fork()
        except OSError as error:  # the template stays, for when there is room again
            worker_channel.send(StartFailed(one_line(error), error.errno))
        else:
            if intermediate_pid == 0:
                break
            os.waitpid(intermediate_pid, 0)
        worker_channel.socket.close()
    with _reporting_start_failure(worker_channel):
        _become_child_of(supervisor_pid)
    channel.socket.close()
    worker_channel.send(Forked(os.getpid()))
    return worker_channel, decode(line)


def _receive_with_descriptor(connection: socket.socket) -> tuple[bytes, int]:
    """Return a line and the descriptor that came with it. Python 3.8 has no `socket.recv_fds`."""
    line, ancillary, _, _ = connection.recvmsg(MAX_START_BYTES, socket.CMSG_SPACE(DESCRIPTOR_BYTES))
    if not line:
        raise EOFError
    _level, _kind, data = ancillary[0]
    return line, int.from_bytes(data, sys.byteorder)


def _become_child_of(supervisor_pid: int) -> None:
    """Fork again and end the parent, so that the supervisor, a subreaper, adopts the fork."""
    intermediate_pid = os.getpid()
    if os.fork():
        os._exit(0)
    os.setsid()
    while os.getppid() == intermediate_pid:
        time.sleep(ADOPTION_POLL_SECONDS)
    linux.die_with(supervisor_pid)


def _run_worker(stage: Stage, channel: Channel, start: Start) -> None:
    """Start the stage's engine on its device, report Ready, and serve jobs."""
    linux.volunteer_for_oom_kill()
    loop = WorkerLoop(channel, device_name=ranks(start.device)[0])
    with _reporting_start_failure(channel):
        device.select(start)
        engine = stage.start(start.device, loop.progress)
    ready = device.report
    ready.helpers = tuple(getattr(engine, "helpers", ()))
    ready.device_bytes = device.reserved_bytes()
    ready.card_bytes = device.card_bytes()
    ready.has_bfloat16 = device.has_bfloat16()
    channel.send(ready)
    loop.serve(engine)


@contextlib.contextmanager
def _reporting_start_failure(channel: Channel) -> Iterator[None]:
    """If the block raises, tell the supervisor why, and exit."""
    try:
        yield
    except Exception as error:
        channel.send(StartFailed(one_line(error), getattr(error, "errno", None)))
        _exit(1)


def _exit(code: int) -> NoReturn:
    """Leave with no clean-up, which a broken CUDA context or a stray thread could block."""
    sys.stdout.flush()
    os._exit(code)
