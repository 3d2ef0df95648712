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
        self._unread = bytearray()

    def send(self, *messages: Message) -> None:
        self.socket.sendall(b"".join(map(encode, messages)))

    def receive(self, wait: bool = True) -> list[Message]:
        """All that has arrived, or with `wait` at least one. EOFError once the supervisor left."""
        lines: list[bytearray] = []
        while select.select([self.socket], [], [], None if wait and not lines else 0)[0]:
            data = self.socket.recv(1 << 18)
            if not data:
                raise EOFError
            self._unread += data
            if b"\n" in data:
                *whole, self._unread = self._unread.split(b"\n")
                lines += whole
        return [decode(bytes(line)) for line in lines]
