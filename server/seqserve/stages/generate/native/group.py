"""One model on several devices. The worker is the first rank, and forks the others.

They follow its orders, and are in its process group, so they end when it does. It ends when any of
them does, or when a pass fails halfway: the ranks could not be brought into step again.
"""

import contextlib
import multiprocessing
import os
import socket
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from multiprocessing.connection import Connection
from typing import Any, NoReturn, cast

import numpy as np
import torch
from torch import distributed

from seqserve.contract.devices import is_cpu, ranks
from seqserve.stages.generate.native.model_runner import ModelRunner
from seqserve.stages.ops.base import Array
from seqserve.workers import linux
from seqserve.workers.child import device as devices
from seqserve.workers.child.loop import log_stack

_ORDERS = ("begin", "encode", "forget", "prefill", "decode", "attend", "resize")
_LOOPBACK = "127.0.0.1"
_PATIENCE = timedelta(hours=1)  # the supervisor notices a hang long before
_TO_NOTICE_A_DEATH = 0.5  # seconds


def all_reduce(x: Array) -> Array:
    """Over the ranks, in place."""
    distributed.all_reduce(torch.from_numpy(x) if isinstance(x, np.ndarray) else x)
    return x


def min_over_ranks(number: int, device: str) -> int:
    found = torch.tensor(number, device=device)
    distributed.all_reduce(found, distributed.ReduceOp.MIN)
    return int(found)


def form(device: str, build: Callable[[int], ModelRunner]) -> tuple[ModelRunner, list[int]]:
    """`build` is called with each rank, in its process. Also returns the others' process ids."""
    os.environ |= dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo")
    listener, leader = socket.create_server((_LOOPBACK, 0)), os.getpid()
    port, pipes, pids = listener.getsockname()[1], [], []
    for rank in range(1, len(ranks(device))):
        orders, pipe = multiprocessing.Pipe(duplex=False)
        if (pid := os.fork()) == 0:
            with _ending_on_error():
                linux.die_with(leader)
                listener.close()
                _join(device, rank, port, None)
                _follow(build(rank), orders)
        orders.close()
        pipes.append(pipe)
        pids.append(pid)
    for pid in pids:
        threading.Thread(target=_end_with, args=(pid,), daemon=True).start()
    _join(device, 0, port, listener.detach())
    return cast(ModelRunner, _Leader(build(0), pipes)), pids


class _Leader:
    """A ModelRunner that sends each order to the other ranks first. They are its own forks."""

    def __init__(self, runner: ModelRunner, pipes: list[Connection]) -> None:
        self._runner = runner
        self._pipes = pipes

    def __getattr__(self, name: str) -> Any:
        own = getattr(self._runner, name)

        def order(*arguments: Any) -> Any:
            with _ending_on_error(_TO_NOTICE_A_DEATH):
                for pipe in self._pipes:
                    pipe.send((name, arguments))
                return own(*arguments)

        return order if name in _ORDERS else own


def _join(device: str, rank: int, port: int, listener: int | None) -> None:
    devices.use(ranks(device)[rank])
    size = len(ranks(device))
    # Left to itself, the store would listen on every interface.
    store = distributed.TCPStore(  # type: ignore[attr-defined]
        _LOOPBACK, port, size, rank == 0, _PATIENCE, master_listen_fd=listener
    )
    backend = "gloo" if is_cpu(device) else "nccl"
    distributed.init_process_group(
        backend, store=store, rank=rank, world_size=size, timeout=_PATIENCE
    )


def _follow(runner: ModelRunner, orders: Connection) -> NoReturn:
    runner.network.head = cast(Any, lambda x: x[:, :0])  # only the first rank chooses tokens
    while True:
        name, arguments = orders.recv()
        getattr(runner, name)(*arguments)


def _end_with(pid: int) -> None:
    """In the same way, so that a kill from outside is not blamed on an input."""
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if code < 0:
        os.kill(os.getpid(), -code)
    os._exit(code if code > 0 else 1)


@contextlib.contextmanager
def _ending_on_error(wait: float = 0) -> Any:
    try:
        yield
    except Exception as error:
        time.sleep(wait)
        log_stack(error)
        os._exit(1)
