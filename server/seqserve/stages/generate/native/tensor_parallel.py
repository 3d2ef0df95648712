"""Tensor parallelism: one model on a group of devices, with a process for each rank.

The worker is rank 0, and forks the others. It sends them each call that it makes on its own runner.
They are in its process group, so they end when it does. It ends when any of them does, or when a
pass fails halfway, because the ranks could not be brought into step again.
"""

import contextlib
import multiprocessing
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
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

_BROADCAST_METHODS = (
    "begin_encoding",
    "encode_layer",
    "end_encoding",
    "prefill",
    "decode",
    "cross_attention",
    "resize_cache",
)
_LOOPBACK = "127.0.0.1"
_TIMEOUT = timedelta(hours=1)  # the supervisor notices a hang long before this
# A call may fail because another rank has died. This is the time for `_exit_with` to see that.
_DEATH_NOTICE_SECONDS = 0.5


def all_reduce(x: Array) -> Array:
    """Sum `x` over the ranks, in place, and return it."""
    distributed.all_reduce(torch.from_numpy(x) if isinstance(x, np.ndarray) else x)
    return x


def min_over_ranks(number: int, device: str) -> int:
    """Return the least of the numbers that the ranks call this with."""
    tensor = torch.tensor(number, device=device)
    distributed.all_reduce(tensor, distributed.ReduceOp.MIN)
    return int(tensor)


def start_group(
    group: str, build_runner: Callable[[int], ModelRunner]
) -> tuple[ModelRunner, list[int]]:
    """Fork the other ranks, and return a runner that drives all ranks, and the forks' process ids.

    `group` is an entry of `devices`, such as "cuda:0+cuda:1". `build_runner` is called with each
    rank, in that rank's process.
    """
    os.environ |= dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo")
    # Left to itself, torch's store would listen on every interface.
    listener = socket.create_server((_LOOPBACK, 0))
    port = listener.getsockname()[1]
    leader_pid = os.getpid()
    senders, pids = [], []
    for rank in range(1, len(ranks(group))):
        receiver, sender = multiprocessing.Pipe(duplex=False)
        pid = os.fork()
        if pid == 0:
            with _exit_on_error():
                linux.die_with(leader_pid)
                listener.close()
                _join_group(group, rank, port, listener_fd=None)
                _serve_calls(build_runner(rank), receiver)
        receiver.close()
        senders.append(sender)
        pids.append(pid)
    for pid in pids:
        threading.Thread(target=_exit_with, args=(pid,), daemon=True).start()
    _join_group(group, 0, port, listener_fd=listener.detach())
    return cast(ModelRunner, _BroadcastingRunner(build_runner(0), senders)), pids


class _BroadcastingRunner:
    """Rank 0's runner, which first sends each call to the other ranks.

    Arguments must be positional. They are pickled, which is safe between a process and its forks.
    """

    def __init__(self, runner: ModelRunner, senders: list[Connection]) -> None:
        self._runner = runner
        self._senders = senders

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._runner, name)
        if name not in _BROADCAST_METHODS:
            return attribute

        def call_on_every_rank(*arguments: Any) -> Any:
            with _exit_on_error(delay=_DEATH_NOTICE_SECONDS):
                for sender in self._senders:
                    sender.send((name, arguments))
                return attribute(*arguments)

        return call_on_every_rank


def _join_group(group: str, rank: int, port: int, listener_fd: int | None) -> None:
    devices.use(ranks(group)[rank])
    world_size = len(ranks(group))
    store = distributed.TCPStore(  # type: ignore[attr-defined]
        _LOOPBACK,
        port,
        world_size=world_size,
        is_master=rank == 0,
        timeout=_TIMEOUT,
        master_listen_fd=listener_fd,
    )
    backend = "gloo" if is_cpu(group) else "nccl"
    distributed.init_process_group(
        backend, store=store, rank=rank, world_size=world_size, timeout=_TIMEOUT
    )


def _serve_calls(runner: ModelRunner, receiver: Connection) -> NoReturn:
    runner.network.head = cast(Any, lambda x: x[:, :0])  # only rank 0 needs logits
    while True:
        name, arguments = receiver.recv()
        getattr(runner, name)(*arguments)


def _exit_with(pid: int) -> None:
    """Wait for a rank to end, and end in the same way, so that a kill is not blamed on an input."""
    _, status = os.waitpid(pid, 0)
    code = os.waitstatus_to_exitcode(status)
    if code < 0:  # it was killed by the signal -code
        os.kill(os.getpid(), -code)
    os._exit(code if code > 0 else 1)


@contextlib.contextmanager
def _exit_on_error(delay: float = 0) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        time.sleep(delay)
        log_stack(error)
        os._exit(1)
