"""Peers that stall, and the caps on connections, headers and buffered bytes."""

import contextlib
import http.client
import json
import socket
import threading
import time

import grpc
import httpx
import psutil
import pytest

from support.clients import over_grpc, request
from support.server import PREDICT, Server, error_of, eventually

MIB = 1 << 20
CONNECTIONS = 6
HEALTH = b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n"


@pytest.fixture(scope="module")
def impatient(bart):
    """A request is read before the model is asked for, so these tests need not wait for it."""
    with Server(model=bart, request_timeout=1, wait=False) as running:
        yield running


@pytest.fixture(scope="module")
def capped(bart):
    limits = {"max_request_bytes": MIB, "max_buffered_bytes": MIB, "max_connections": CONNECTIONS}
    with Server(model=bart, request_timeout=600, stall_timeout=600, **limits) as running:
        yield running


def sent(server, data):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=120)
    with contextlib.suppress(ConnectionError):  # it was refused before its end
        connection.sendall(data)
    return connection


def upload(size, of):
    return (
        f"POST {PREDICT} HTTP/1.1\r\nHost: x\r\nContent-Length: {of}\r\n\r\n{' ' * size}".encode()
    )


def reply_on(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return httpx.Response(reply.status, headers=reply.getheaders(), content=reply.read())


def is_closed(connection):
    with contextlib.suppress(ConnectionResetError):
        return connection.recv(1) == b""
    return True


@contextlib.contextmanager
def stalled_call(server):
    """A gRPC call whose message never comes."""
    over = threading.Event()
    with grpc.insecure_channel(server.grpc) as channel:
        method = channel.stream_unary("/inference.GRPCInferenceService/ModelInfer")
        try:
            call = method.future(iter(over.wait, True))  # dropping it would cancel it
            yield call
        finally:
            over.set()


def large(server):
    body = json.dumps({"instances": ["hello"]}) + " " * (MIB // 2)
    return server.http.post(PREDICT, content=body)


@pytest.mark.parametrize("data", [upload(5, of=9), upload(0, of=9)[:40]], ids=["body", "headers"])
def test_a_stalled_upload_gets_a_408_and_is_closed(impatient, data):
    with sent(impatient, data) as connection:
        error_of(reply_on(connection), 408, "upload_timeout")
        assert is_closed(connection)


def test_a_stalled_grpc_call(impatient):
    with stalled_call(impatient) as call:
        assert call.code() == grpc.StatusCode.DEADLINE_EXCEEDED
        assert json.loads(call.details())["code"] == "upload_timeout"


@pytest.mark.parametrize(("kib", "status"), [(60, 200), (70, 413), (1000, 413)])
def test_headers_have_a_cap(capped, kib, status):
    head = f"GET /health HTTP/1.1\r\nHost: x\r\nX-Padding: {'a' * (kib << 10)}\r\n\r\n"
    with sent(capped, head.encode()) as connection:
        assert reply_on(connection).status_code == status


def test_pipelined_requests_are_not_taken_for_one_large_head(capped):
    with sent(capped, upload(80_000, of=80_000) + HEALTH[:9]) as connection:
        error_of(reply_on(connection), 400, "malformed_request")


@pytest.mark.parametrize("protocol", ["rest", "grpc"])
def test_large_requests_share_the_buffers_and_small_ones_always_fit(capped, protocol):
    def fill():
        return stalled_call(capped) if protocol == "grpc" else sent(capped, upload(MIB - 9, MIB))

    def is_full():
        holders.enter_context(fill())  # again, in case a probe was in the buffers just then
        for _ in range(20):
            time.sleep(0.1)
            if large(capped).status_code == 429:
                return True
        return False

    with contextlib.ExitStack() as holders:
        eventually(is_full)
        assert "max_buffered_bytes" in error_of(large(capped), 429, "overloaded")["error"]
        with pytest.raises(grpc.RpcError, match="max_buffered_bytes"):
            over_grpc(capped, request([" " * 90_000] * 5))
        assert capped.predict("hello")
    eventually(lambda: large(capped).is_success)


def test_stalled_peers_cannot_keep_out_a_new_one(capped):
    with contextlib.ExitStack() as stack:
        peers = [stack.enter_context(sent(capped, b"")) for _ in range(CONNECTIONS + 1)]
        assert is_closed(peers[0])
        assert httpx.get(f"{capped.url}/health").status_code == 200


def test_a_connection_over_the_cap_is_refused_when_all_await_answers(capped):
    body = b'{"instances": ["hello"]}'
    waiting, worker = upload(0, len(body)) + body, psutil.Process(capped.pid("generate"))
    with contextlib.ExitStack() as stack:
        worker.suspend()
        stack.callback(worker.resume)
        peers = []
        for _ in range(CONNECTIONS):
            # One write, so the first reply shows that the server has read the second request too.
            peers.append(stack.enter_context(sent(capped, HEALTH + waiting)))
            assert reply_on(peers[-1]).status_code == 200
        with sent(capped, HEALTH) as newcomer:
            assert "max_connections" in error_of(reply_on(newcomer), 429, "overloaded")["error"]
        worker.resume()
        assert [reply_on(peer).status_code for peer in peers] == [200] * CONNECTIONS


def test_grpc_has_the_same_cap_on_connections(capped):
    host, port = capped.grpc.split(":")

    def is_refused():
        with contextlib.suppress(ConnectionResetError):
            peer = stack.enter_context(socket.create_connection((host, int(port)), timeout=120))
            peer.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0")
            return is_closed(peer)
        return True

    with contextlib.ExitStack() as stack:
        refusals = [is_refused() for _ in range(CONNECTIONS + 1)]
    assert (refusals[0], refusals[-1]) == (False, True)
