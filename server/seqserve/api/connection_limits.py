"""Fits the number of connections to the process's limit on open files, and frees idle gRPC ones."""

import asyncio
import contextlib
import logging
import os
import resource
import socket
import struct
from collections.abc import Collection
from dataclasses import dataclass

from seqserve.request.errors import OverloadedError
from seqserve.settings import Settings
from seqserve.workers import shortage

log = logging.getLogger(__name__)

MIN_CONNECTIONS = 8
CHECK_SECONDS = 0.25
IDLE_SHARE = 0.75  # of a gRPC port's connections, past which idle ones give way
_LAST_RECEIVED = struct.Struct("52xI")  # in Linux's tcp_info, the milliseconds since data came

Peer = tuple[str, int]


@dataclass(frozen=True)
class ConnectionLimit:
    """The most connections that one port keeps open."""

    count: int
    open_files: int | None = None  # the process's limit, if that and not the setting decides

    def error(self) -> OverloadedError:
        """Return the error for a connection that comes while so many are open."""
        limit = f"max_connections, {self.count},"
        if self.open_files:
            limit = (
                f"{self.count} connections, all that its limit of {self.open_files} files allows,"
            )
        return OverloadedError(f"The server has {limit} open. Try again shortly.")


def fit_connections(settings: Settings, ports: int) -> ConnectionLimit:
    """Return each port's limit, which leaves descriptors for workers, uploads and a reserve."""
    shortage.raise_descriptor_limit()
    # A quarter is for the sockets of workers, of which there may be many models', and for files.
    fitting = max(MIN_CONNECTIONS, shortage.spare_descriptors() * 3 // 4 // ports)
    if fitting >= settings.max_connections:
        return ConnectionLimit(settings.max_connections)
    open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    log.warning(
        "A port takes %d connections, and not max_connections, since ulimit -n is %d.",
        fitting,
        open_files,
    )
    return ConnectionLimit(fitting, open_files)


async def free_idle_connections(port: int, limit: int, busy_peers: Collection[Peer]) -> None:
    """Keep room on a gRPC port by ending the connections that have been idle longest, for ever.

    gRPC's own cap refuses newcomers however idle the others are, and it has no call that ends one
    connection. So they are found among the process's sockets.
    """
    keep = int(limit * IDLE_SHARE)
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        descriptors = []
        with contextlib.suppress(OSError):
            if os.stat("/proc/self/fd").st_size not in range(1, keep + 1):  # older kernels give 0
                descriptors = list(map(int, os.listdir("/proc/self/fd")))
        if len(descriptors) > keep:
            await asyncio.to_thread(_end_longest_idle, descriptors, port, keep, busy_peers)


def _end_longest_idle(descriptors: list[int], port: int, keep: int, busy: Collection[Peer]) -> None:
    connections: list[tuple[int, int, Peer]] = []  # with its idle time and its descriptor
    for descriptor in descriptors:
        with contextlib.suppress(OSError, ValueError, TypeError), _socket_of(descriptor) as copy:
            if copy.getsockname()[1] == port:
                info = copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _LAST_RECEIVED.size)
                connections.append((_LAST_RECEIVED.unpack(info)[0], descriptor, _peer_of(copy)))
    idle = sorted((entry for entry in connections if entry[2] not in busy), reverse=True)
    for _, descriptor, peer in idle[: max(0, len(connections) - keep)]:
        with contextlib.suppress(OSError, ValueError, TypeError), _socket_of(descriptor) as copy:
            if _peer_of(copy) == peer:  # its number has not gone to another socket meanwhile
                copy.shutdown(socket.SHUT_RDWR)


def _socket_of(descriptor: int) -> socket.socket:
    """Return a copy of an Internet socket. Raises OSError for any other kind of descriptor."""
    if not os.readlink(f"/proc/self/fd/{descriptor}").startswith("socket:"):
        raise OSError
    copy = socket.socket(fileno=os.dup(descriptor))
    if copy.family not in (socket.AF_INET, socket.AF_INET6):
        copy.close()
        raise OSError
    return copy


def _peer_of(connection: socket.socket) -> Peer:
    host, port, *_ = connection.getpeername()
    return host.removeprefix("::ffff:"), port
