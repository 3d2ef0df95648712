"""Tests genienlp's line protocol over TCP: its deadline, its caps, and how a connection ends."""

import contextlib
import json
import re
import socket
import struct
import subprocess
import time

import psutil
import pytest

from support.genie import GENIENLP
from support.server import PATIENCE, eventually, flags

MIB = 1 << 20
LINE = b'{"id": 1, "text": "hello"}\n'
CONNECTIONS = 4


@contextlib.contextmanager
def listening(model, log, **settings):
    """Run a server of lines, and yield its port and its front process."""
    command = [GENIENLP, "server", *flags(path=model, port=0, threads=1, **settings)]
    with log.open("w") as file, subprocess.Popen(command, stderr=file) as process:
        try:
            port = eventually(lambda: re.search(r"lines on \S+:(\d+)", log.read_text()))[1]
            yield int(port), psutil.Process(process.pid)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def capped(bart, tmp_path_factory):
    """A server with small caps, and deadlines that never pass."""
    limits = {"max_request_bytes": MIB, "max_buffered_bytes": MIB, "max_connections": CONNECTIONS}
    limits |= {"request_timeout": 600, "stall_timeout": 600}
    log = tmp_path_factory.mktemp("lines") / "log"
    with listening(bart, log, **limits) as (port, front):
        eventually(lambda: "answer" in ask(port, LINE))
        yield port, front
    assert "Traceback" not in log.read_text()


def connect_and_send(port, data):
    connection = socket.create_connection(("127.0.0.1", port), timeout=PATIENCE)
    with contextlib.suppress(ConnectionError):  # it was refused before its end
        connection.sendall(data)
    return connection


def read_reply(connection):
    with connection.makefile("rb") as replies:
        return json.loads(replies.readline())


def ask(port, data):
    with connect_and_send(port, data) as connection:
        return read_reply(connection)


def padded(size):
    return b" " * size + LINE


@contextlib.contextmanager
def worker_suspended(front):
    """Keep every line that needs the model waiting, until the block ends."""
    worker = max(front.children(), key=lambda child: child.create_time())
    worker.suspend()
    try:
        yield
    finally:
        worker.resume()


def test_a_line_that_stalls_ends_its_connection_and_a_quiet_one_stays(bart, tmp_path):
    with (
        listening(bart, tmp_path / "log", request_timeout=1) as (port, _),
        connect_and_send(port, b"") as quiet,
    ):
        with (
            connect_and_send(port, b"[]\n" + LINE[:9]) as stalled,
            stalled.makefile("rb") as replies,
        ):
            codes = [json.loads(line)["code"] for line in replies]
        assert codes == ["invalid_request", "upload_timeout"]
        quiet.sendall(b"[]\n")
        assert read_reply(quiet)["code"] == "invalid_request"


def test_connections_have_a_cap(capped):
    port, _ = capped

    def is_admitted():
        peer = stack.enter_context(connect_and_send(port, LINE))
        return "answer" in read_reply(peer)

    with contextlib.ExitStack() as stack:
        for _ in range(CONNECTIONS):
            eventually(is_admitted)
        assert "max_connections" in ask(port, LINE)["error"]
    eventually(lambda: "answer" in ask(port, LINE))


@pytest.mark.parametrize("end", [b"", LINE], ids=["arriving", "waiting for its answer"])
def test_a_large_line_holds_its_share_of_the_buffers(capped, end):
    port, front = capped

    def is_full():
        with connect_and_send(port, b" " * (MIB - 100) + end):
            # This line is invalid and needs no worker, so it is answered at once if it fits.
            errors = (ask(port, b" " * (MIB // 2) + b"[]\n")["error"] for _ in range(10))
            return sum("max_buffered_bytes" in error for error in errors) > 5

    with worker_suspended(front):
        eventually(is_full)
        assert ask(port, b"[]\n")["code"] == "invalid_request"
    eventually(lambda: "answer" in ask(port, padded(MIB // 2)))


def test_one_connection_may_send_more_than_the_buffers_hold(capped):
    port, _ = capped
    eventually(lambda: "answer" in ask(port, padded(MIB - 100)))
    with (
        connect_and_send(port, padded(MIB // 3) * 8) as connection,
        connection.makefile("rb") as replies,
    ):
        assert all("answer" in json.loads(replies.readline()) for _ in range(8))


def test_a_client_that_has_finished_sending_gets_its_replies_and_costs_no_cpu(capped):
    port, front = capped
    with contextlib.ExitStack() as stack:
        with worker_suspended(front):
            connection = stack.enter_context(connect_and_send(port, LINE + LINE.rstrip()))
            connection.shutdown(socket.SHUT_WR)
            front.cpu_percent()
            time.sleep(0.5)
            assert front.cpu_percent() < 25  # the end of the input is not polled for in a loop
        replies = stack.enter_context(connection.makefile("rb"))
        assert ["answer" in json.loads(line) for line in replies] == [True, True]


def test_a_client_that_resets_its_connection_gives_up_its_place(capped):
    port, front = capped
    reset_on_close = struct.pack("ii", 1, 0)

    def is_admitted_and_resets():
        with connect_and_send(port, b"[]\n" + LINE) as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, reset_on_close)
            return read_reply(connection)["code"] == "invalid_request"

    with worker_suspended(front):
        for _ in range(2 * CONNECTIONS):
            eventually(is_admitted_and_resets)
