"""Starts, talks to, kills and reaps one child process, which is a template or a worker.

The two sides exchange lines of JSON over a socket pair. Each child leads its own process group, so
a signal to it also reaches whatever it has started.
"""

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
    Start,
    StartFailed,
    WorkerMessage,
)
from seqserve.contract.wire import decode, encode
from seqserve.workers import linux, shortage

M = TypeVar("M", bound=WorkerMessage)

BOOT_SCRIPT = Path(__file__).with_name("child") / "boot.py"
MAX_MESSAGE_BYTES = 1 << 28  # a tokenizer travels as one message
STACK_DUMP_SECONDS = 0.25  # how long a hung process gets to write its stack
EXIT_SECONDS = 5  # a process that is stuck in a driver call can outlast SIGKILL
EXIT_POLL_SECONDS = 0.002

# A template has to stay on one thread and off CUDA, or its forks hang.
TEMPLATE_ENVIRONMENT = {
    **dict.fromkeys(THREAD_VARIABLES, "1"),
    # Without these, glibc maps each step's large tensors afresh, and every page of them faults.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "HF_DEACTIVATE_ASYNC_LOAD": "1",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    "TOKENIZERS_PARALLELISM": "false",
}


def spawn(python: str) -> tuple[socket.socket, int]:
    """Start a child, which waits for a Load, and return its socket and pid. Raises StartError."""
    our_end, child_end = _socket_pair()
    with child_end:
        try:
            return our_end, os.posix_spawnp(
                python,
                [python, str(BOOT_SCRIPT), str(os.getpid())],
                os.environ | TEMPLATE_ENVIRONMENT,
                file_actions=[
                    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                    (os.POSIX_SPAWN_DUP2, 2, 1),  # the front's stdout may carry answers
                    (os.POSIX_SPAWN_DUP2, child_end.fileno(), SOCKET_DESCRIPTOR),
                ],
                # A group of its own is out of reach of Ctrl-C, which the front turns into a drain.
                # `setsid` would do too, but conda's builds of Python lack it.
                setpgroup=0,
                setsigmask=[signal.SIGTTOU],  # so that it may still log to the terminal
            )
        except OSError as error:
            our_end.close()
            raise shortage.start_error(error, f"cannot run {python}") from error


def end_unconnected(our_end: socket.socket, pid: int) -> None:
    """End a child from `spawn` that has no handle, and so has never been given a device."""
    our_end.close()
    if pid:
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.killpg(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    try:
        return socket.socketpair()
    except OSError as error:
        raise shortage.start_error(error, "cannot make a socket") from error


class Process:
    """The supervisor's handle on a child. Get one from `connect` or `fork`, and always `end` it."""

    def __init__(
        self, our_end: socket.socket, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.pid = 0  # until it is known
        self.helpers: tuple[int, ...] = ()  # the other ranks' pids, if the model is split
        self.peak_resident_bytes = 0  # known once it has been reaped
        self._socket = our_end  # for passing a descriptor, which the writer cannot do
        self._reader = reader
        self._writer = writer
        self._exit_code: int | None = None  # negative for a signal

    @classmethod
    async def connect(cls, our_end: socket.socket, pid: int = 0) -> Self:
        """Return a handle on the child at the other end of a socket. Raises StartError."""
        try:
            reader, writer = await asyncio.open_unix_connection(
                sock=our_end.dup(), limit=MAX_MESSAGE_BYTES
            )
        except BaseException as error:
            end_unconnected(our_end, pid)
            if isinstance(error, OSError):
                raise shortage.start_error(error, "cannot make a socket") from error
            raise
        process = cls(our_end, reader, writer)
        process.pid = pid
        return process

    async def fork(self, start: Start) -> Self:
        """Have this template fork a worker, and return it. It has yet to report Ready."""
        our_end, child_end = _socket_pair()
        try:
            worker = await self.connect(our_end)
        except BaseException:
            child_end.close()
            raise
        try:
            with linux.adopting():
                with child_end:
                    socket.send_fds(self._socket, [encode(start)], [child_end.fileno()])
                worker.pid = (await worker.expect(Forked)).pid
        except BaseException:
            await worker.end()
            raise
        return worker

    def send(self, *messages: WorkerMessage) -> None:
        """Send messages without waiting. If the process has gone, `receive` will report that."""
        if not self._writer.is_closing():
            self._writer.write(b"".join(map(encode, messages)))

    async def receive(self) -> WorkerMessage | None:
        """Return the next message, or None once the process has gone."""
        try:
            message: WorkerMessage = decode(await self._reader.readuntil(b"\n"))
        except (asyncio.IncompleteReadError, ConnectionError):
            return None
        return message

    async def expect(self, kind: type[M]) -> M:
        """Return a starting process's next message. Raises StartError if it is not a `kind`."""
        message = await self.receive()
        if isinstance(message, kind):
            return message
        if isinstance(message, StartFailed):
            if limit := shortage.describe_shortage(message.error_number):
                raise shortage.ShortageError(limit)
            raise StartError(message.cause)
        raise StartError(f"it ended while starting ({await self.end()})")

    def has_exited(self) -> bool:
        """Return whether it has exited. If it just has, reap it and kill what it has started."""
        if self.pid and self._exit_code is None:
            try:
                pid, status, usage = os.wait4(self.pid, os.WNOHANG)
                self.peak_resident_bytes = 1024 * usage.ru_maxrss
            except ChildProcessError:  # the program that embeds us reaped it
                pid, status = self.pid, signal.SIGKILL
            if pid:
                self._exit_code = os.waitstatus_to_exitcode(status)
                self._signal_group(signal.SIGKILL)  # what it started may hold its socket open
        return self._exit_code is not None

    def kill(self) -> None:
        """Send SIGKILL to its process group, unless it has exited."""
        if not self.has_exited():
            self._signal_group(signal.SIGKILL)

    def kill_with_stack(self) -> None:
        """Have it write its Python stack to the log, and kill it shortly after.

        A C signal handler writes the stack, so this works even if it is stopped or holds the GIL.
        """
        if not self.has_exited():
            self._signal_group(DUMP_STACK)
            self._signal_group(signal.SIGCONT)
            asyncio.get_running_loop().call_later(STACK_DUMP_SECONDS, self.kill)

    def _signal_group(self, number: int) -> None:
        if self.pid:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, number)

    async def end(self) -> str:
        """Kill the process if it still lives, reap it, and return how it ended, as in "SIGSEGV"."""
        self.kill()
        self._writer.transport.abort()
        self._socket.close()
        if not self.pid:
            return "no process was made"
        with contextlib.suppress(TimeoutError, ChildProcessError):
            async with asyncio.timeout(EXIT_SECONDS):
                # Where the front is a subreaper, it has adopted the child's children. They are in
                # the child's process group, and waitpid raises when the last has been reaped.
                while not self.has_exited() or os.waitpid(-self.pid, os.WNOHANG):
                    await asyncio.sleep(EXIT_POLL_SECONDS)
        return _describe_exit(self._exit_code)


def _describe_exit(exit_code: int | None) -> str:
    if exit_code is None:
        return "it does not exit"
    if exit_code >= 0:
        return f"exit code {exit_code}"
    try:
        return signal.Signals(-exit_code).name
    except ValueError:  # most real-time signals have no name
        return f"signal {-exit_code}"
