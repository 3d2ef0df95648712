"""A child's end of its socket."""

from __future__ import annotations

import select
import socket

from seqserve.contract.messages import Message
from seqserve.contract.wire import decode, encode


class Channel:
    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.socket.set_inheritable(False)
        self.socket.setblocking(True)
        self._unread = b""

    def send(self, *messages: Message) -> None:
        self.socket.sendall(b"".join(map(encode, messages)))

    def receive(self, wait: bool = True) -> list[Message]:
        """All that has arrived, or with `wait` at least one. EOFError once the supervisor left."""
        lines: list[bytes] = []
        while select.select([self.socket], [], [], None if wait and not lines else 0)[0]:
            data = self.socket.recv(1 << 18)
            if not data:
                raise EOFError
            *whole, self._unread = (self._unread + data).split(b"\n")
            lines += whole
        return [decode(line) for line in lines]
