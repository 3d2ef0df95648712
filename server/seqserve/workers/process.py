"""The supervisor's handle on one child process."""

import asyncio
import contextlib
import os
import signal
import socket
from pathlib import Path
from typing import Self, TypeVar

from seqserve.contract.errors import StartError
from seqserve.contract.messages import (
    DUMP_STACK,
    SOCKET_DESCRIPTOR,
    THREAD_VARIABLES,
    Forked,
    Message,
    Start,
    StartFailed,
)
from seqserve.contract.wire import decode, encode
from seqserve.workers import linux

M = TypeVar("M", bound=Message)

BOOT = Path(__file__).with_name("child") / "boot.py"
MAX_MESSAGE_BYTES = 1 << 28  # a tokenizer travels as one message
STACK_DUMP_SECONDS = 0.25
EXIT_SECONDS = 5  # a process stuck in a driver call can outlast SIGKILL

# A template has to stay on one thread and off CUDA, or its forks hang.
TEMPLATE_ENVIRONMENT = {
    **dict.fromkeys(THREAD_VARIABLES, "1"),
    # Else glibc maps each step's large tensors afresh, and every page of them faults.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "HF_DEACTIVATE_ASYNC_LOAD": "1",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    "TOKENIZERS_PARALLELISM": "false",
}


class Process:
    def __init__(
        self, own: socket.socket, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.pid = 0  # until it is known
        self.helpers: tuple[int, ...] = ()  # the other ranks of its group
        self._socket, self._reader, self._writer = own, reader, writer
        self._status: int | None = None

    @classmethod
    async def _connect(cls) -> tuple[Self, socket.socket]:
        own, theirs = socket.socketpair()
        streams = await asyncio.open_unix_connection(sock=own.dup(), limit=MAX_MESSAGE_BYTES)
        return cls(own, *streams), theirs

    @classmethod
    async def spawn(cls, python: str) -> Self:
        process, theirs = await cls._connect()
        with theirs:
            try:
                process.pid = os.posix_spawnp(
                    python,
                    [python, str(BOOT), str(os.getpid())],
                    os.environ | TEMPLATE_ENVIRONMENT,
                    file_actions=[
                        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                        (os.POSIX_SPAWN_DUP2, 2, 1),  # the front's stdout may carry answers
                        (os.POSIX_SPAWN_DUP2, theirs.fileno(), SOCKET_DESCRIPTOR),
                    ],
                    # Out of reach of Ctrl-C, which the front turns into a drain. Not `setsid`,
                    # which conda's builds of Python lack.
                    setpgroup=0,
                    setsigmask=[signal.SIGTTOU],  # so that it may still log to the terminal
                )
            except OSError as error:
                await process.end()
                raise StartError(f"cannot run {python}: {error.strerror}") from error
        return process

    async def fork(self, start: Start) -> Self:
        """Ask this template for a worker."""
        worker, theirs = await self._connect()
        try:
            with linux.adopting():
                with theirs:
                    socket.send_fds(self._socket, [encode(start)], [theirs.fileno()])
                worker.pid = (await worker.expect(Forked)).pid
        except BaseException:
            await worker.end()
            raise
        return worker

    def send(self, *messages: Message) -> None:
        if not self._writer.is_closing():  # else `receive` is about to report the death
            self._writer.write(b"".join(map(encode, messages)))

    async def receive(self) -> Message | None:
        """The next message, or None once the process has gone."""
        try:
            message: Message = decode(await self._reader.readuntil(b"\n"))
        except (asyncio.IncompleteReadError, ConnectionError):
            return None
        return message

    async def expect(self, kind: type[M]) -> M:
        message = await self.receive()
        if isinstance(message, kind):
            return message
        if isinstance(message, StartFailed):
            raise StartError(message.cause)
        raise StartError(f"it ended while starting ({await self.end()})")

    def has_exited(self) -> bool:
        if self.pid and self._status is None:
            try:
                pid, status = os.waitpid(self.pid, os.WNOHANG)
            except ChildProcessError:  # the program that embeds us reaped it
                pid, status = self.pid, signal.SIGKILL
            if pid:
                self._status = os.waitstatus_to_exitcode(status)
                self._signal(signal.SIGKILL)  # what it started may hold its socket open
        return self._status is not None

    def kill(self) -> None:
        if not self.has_exited():
            self._signal(signal.SIGKILL)

    def kill_with_stack(self) -> None:
        """Works on a process that is stopped or holds the GIL: the dump is a C signal handler."""
        if not self.has_exited():
            self._signal(DUMP_STACK)
            self._signal(signal.SIGCONT)
            asyncio.get_running_loop().call_later(STACK_DUMP_SECONDS, self.kill)

    def _signal(self, number: int) -> None:
        if self.pid:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    async def end(self) -> str:
        """Kill the process if it still lives, reap it, and say how it ended."""
        self.kill()
        self._writer.transport.abort()
        self._socket.close()
        if not self.pid:
            return "no process was made"
        with contextlib.suppress(TimeoutError, ChildProcessError):
            async with asyncio.timeout(EXIT_SECONDS):
                # In a subreaper, its own children are ours too by now. They share its group.
                while not self.has_exited() or os.waitpid(-self.pid, os.WNOHANG):
                    await asyncio.sleep(0.002)
        if self._status is None:
            return "it does not exit"
        if self._status >= 0:
            return f"exit code {self._status}"
        names = {known.value: known.name for known in signal.Signals}
        return names.get(-self._status, f"signal {-self._status}")
