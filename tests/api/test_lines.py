"""The deadline and the caps of genienlp's line protocol over TCP."""

import contextlib
import json
import re
import socket
import subprocess

import psutil
import pytest

from support.genie import GENIENLP
from support.server import PATIENCE, eventually, flags

MIB = 1 << 20
LINE = b'{"id": 1, "text": "hello"}\n'
CONNECTIONS = 4


@contextlib.contextmanager
def listening(model, log, **settings):
    command = [GENIENLP, "server", *flags(path=model, port=0, threads=1, **settings)]
    with log.open("w") as file, subprocess.Popen(command, stderr=file) as process:
        try:
            port = eventually(lambda: re.search(r"lines on \S+:(\d+)", log.read_text()))[1]
            yield int(port), psutil.Process(process.pid)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def capped(bart, tmp_path_factory):
    limits = {"max_request_bytes": MIB, "max_buffered_bytes": MIB, "max_connections": CONNECTIONS}
    limits |= {"request_timeout": 600, "stall_timeout": 600}
    with listening(bart, tmp_path_factory.mktemp("lines") / "log", **limits) as found:
        eventually(lambda: "answer" in ask(found[0], LINE))
        yield found


def sent(port, data):
    connection = socket.create_connection(("127.0.0.1", port), timeout=PATIENCE)
    with contextlib.suppress(ConnectionError):  # it was refused before its end
        connection.sendall(data)
    return connection


def reply_on(connection):
    with connection.makefile("rb") as replies:
        return json.loads(replies.readline())


def ask(port, data):
    with sent(port, data) as connection:
        return reply_on(connection)


def padded(size):
    return b" " * size + LINE


def test_a_line_that_stalls_ends_its_connection_and_a_quiet_one_stays(bart, tmp_path):
    with (
        listening(bart, tmp_path / "log", request_timeout=1) as (port, _),
        sent(port, b"") as quiet,
    ):
        with sent(port, b"[]\n" + LINE[:9]) as stalled, stalled.makefile("rb") as replies:
            codes = [json.loads(line)["code"] for line in replies]
        assert codes == ["invalid_request", "upload_timeout"]
        quiet.sendall(b"[]\n")
        assert reply_on(quiet)["code"] == "invalid_request"


def test_connections_have_a_cap(capped):
    port, _ = capped

    def join():
        peer = stack.enter_context(sent(port, LINE))
        return "answer" in reply_on(peer)

    with contextlib.ExitStack() as stack:
        for _ in range(CONNECTIONS):
            eventually(join)
        assert "max_connections" in ask(port, LINE)["error"]
    eventually(lambda: "answer" in ask(port, LINE))


@pytest.mark.parametrize("end", [b"", LINE], ids=["arriving", "waiting for its answer"])
def test_a_large_line_holds_its_share_of_the_buffers(capped, end):
    port, front = capped
    worker = max(front.children(), key=lambda child: child.create_time())

    def is_full():
        with sent(port, b" " * (MIB - 100) + end):
            # It needs no worker, so it is answered if it fits.
            errors = (ask(port, b" " * (MIB // 2) + b"[]\n")["error"] for _ in range(10))
            return sum("max_buffered_bytes" in error for error in errors) > 5

    worker.suspend()
    try:
        eventually(is_full)
        assert ask(port, b"[]\n")["code"] == "invalid_request"
    finally:
        worker.resume()
    eventually(lambda: "answer" in ask(port, padded(MIB // 2)))


def test_one_connection_may_send_more_than_the_buffers_hold(capped):
    port, _ = capped
    eventually(lambda: "answer" in ask(port, padded(MIB - 100)))
    with sent(port, padded(MIB // 3) * 8) as connection, connection.makefile("rb") as replies:
        assert all("answer" in json.loads(replies.readline()) for _ in range(8))
