"""A child's end of its socket to the supervisor, with blocking calls and no asyncio."""

from __future__ import annotations

import select
import socket

from seqserve.contract.messages import WorkerMessage
from seqserve.contract.wire import decode, encode

READ_BYTES = 1 << 18


class Channel:
    """Sends and receives messages, each as a line of JSON."""

    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.socket.set_inheritable(False)
        self.socket.setblocking(True)
        self._partial_line = bytearray()

    def send(self, *messages: WorkerMessage) -> None:
        """Send the messages in one write."""
        self.socket.sendall(b"".join(map(encode, messages)))

    def receive(self, wait: bool = True) -> list[WorkerMessage]:
        """Return all the messages that have arrived. With `wait`, block until there is one.

        Raises EOFError once the supervisor has closed its end.
        """
        lines: list[bytearray] = []
        while True:
            timeout = None if wait and not lines else 0
            readable, _, _ = select.select([self.socket], [], [], timeout)
            if not readable:
                return [decode(bytes(line)) for line in lines]
            data = self.socket.recv(READ_BYTES)
            if not data:
                raise EOFError
            self._partial_line += data
            if b"\n" in data:
                *whole_lines, self._partial_line = self._partial_line.split(b"\n")
                lines += whole_lines
