"""Tests REST and gRPC against peers that stall, and the caps on connections and bytes."""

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
from support.server import PREDICT, ForkedServer, Server, error_of, eventually

MIB = 1 << 20
CONNECTIONS = 6
HEALTH = b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n"


@pytest.fixture(scope="module")
def impatient(bart):
    """A server with a short deadline. Its tests end before they need the model to be loaded."""
    with Server(model=bart, request_timeout=1, wait=False) as running:
        yield running


@pytest.fixture(scope="module")
def capped(bart):
    """A server with small caps, and deadlines that never pass."""
    limits = {"max_request_bytes": MIB, "max_buffered_bytes": MIB, "max_connections": CONNECTIONS}
    with ForkedServer(model=bart, request_timeout=600, stall_timeout=600, **limits) as running:
        yield running


def connect_and_send(server, data):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=120)
    with contextlib.suppress(ConnectionError):  # it was refused before its end
        connection.sendall(data)
    return connection


def upload(size, declared):
    """Return a request that has `size` bytes of body, and `declared` as its Content-Length."""
    head = f"POST {PREDICT} HTTP/1.1\r\nHost: x\r\nContent-Length: {declared}\r\n\r\n"
    return head.encode() + b" " * size


def read_reply(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return httpx.Response(reply.status, headers=reply.getheaders(), content=reply.read())


def is_closed(connection):
    with contextlib.suppress(ConnectionResetError):
        return connection.recv(1) == b""
    return True


@contextlib.contextmanager
def stalled_call(server):
    """Yield a gRPC call whose message never comes."""
    has_ended = threading.Event()
    with grpc.insecure_channel(server.grpc) as channel:
        method = channel.stream_unary("/inference.GRPCInferenceService/ModelInfer")
        try:
            call = method.future(iter(has_ended.wait, True))  # dropping it would cancel it
            yield call
        finally:
            has_ended.set()


def post_large(server):
    body = json.dumps({"instances": ["hello"]}) + " " * (MIB // 2)
    return server.http.post(PREDICT, content=body)


@pytest.mark.parametrize(
    "data", [upload(5, declared=9), upload(0, declared=9)[:40]], ids=["body", "headers"]
)
def test_a_stalled_upload_gets_a_408_and_is_closed(impatient, data):
    with connect_and_send(impatient, data) as connection:
        error_of(read_reply(connection), 408, "upload_timeout")
        assert is_closed(connection)


def test_a_client_that_never_reads_its_streams_counts_as_cancelled(bart):
    body = json.dumps({"inputs": "hello", "parameters": {"top_n_tokens": 5, "max_new_tokens": 60}})
    call = f"POST /generate_stream HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    with ForkedServer(model=bart, request_timeout=3) as server, socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
        connection.connect(("127.0.0.1", server.port))
        connection.sendall(call.encode() * 400)  # whose replies overflow the socket's buffers
        eventually(lambda: 'code="cancelled"' in server.http.get("/metrics").text)
        assert server.metric("requests_total", code="internal_error") == 0


def test_a_stalled_grpc_call(impatient):
    with stalled_call(impatient) as call:
        assert call.code() == grpc.StatusCode.DEADLINE_EXCEEDED
        assert json.loads(call.details())["code"] == "upload_timeout"


@pytest.mark.parametrize(("kib", "status"), [(60, 200), (70, 413), (1000, 413)])
def test_headers_have_a_cap(capped, kib, status):
    head = f"GET /health HTTP/1.1\r\nHost: x\r\nX-Padding: {'a' * (kib << 10)}\r\n\r\n"
    with connect_and_send(capped, head.encode()) as connection:
        assert read_reply(connection).status_code == status


def test_pipelined_requests_are_not_taken_for_one_large_head(capped):
    with connect_and_send(capped, upload(80_000, declared=80_000) + HEALTH[:9]) as connection:
        error_of(read_reply(connection), 400, "malformed_request")


@pytest.mark.parametrize("protocol", ["rest", "grpc"])
def test_large_requests_share_the_buffers_and_small_ones_always_fit(capped, protocol):
    def fill():
        if protocol == "grpc":
            return stalled_call(capped)
        return connect_and_send(capped, upload(MIB - 9, declared=MIB))

    def is_full():
        holders.enter_context(fill())  # again, in case a probe was in the buffers just then
        for _ in range(20):
            time.sleep(0.1)
            if post_large(capped).status_code == 429:
                return True
        return False

    with contextlib.ExitStack() as holders:
        eventually(is_full)
        assert "max_buffered_bytes" in error_of(post_large(capped), 429, "overloaded")["error"]
        with pytest.raises(grpc.RpcError, match="max_buffered_bytes"):
            over_grpc(capped, request([" " * 90_000] * 5))
        assert capped.predict("hello")
    eventually(lambda: post_large(capped).is_success)


def test_stalled_peers_cannot_keep_out_a_new_one(capped):
    with contextlib.ExitStack() as stack:
        peers = [stack.enter_context(connect_and_send(capped, b"")) for _ in range(CONNECTIONS + 1)]
        assert is_closed(peers[0])
        assert httpx.get(f"{capped.url}/health").status_code == 200


def test_a_connection_over_the_cap_is_refused_when_all_await_answers(capped):
    body = b'{"instances": ["hello"]}'
    waiting = upload(0, declared=len(body)) + body
    worker = psutil.Process(capped.pid("generate"))
    with contextlib.ExitStack() as stack:
        worker.suspend()
        stack.callback(worker.resume)
        peers = []
        for _ in range(CONNECTIONS):
            # One write, so the first reply shows that the server has read the second request too.
            peers.append(stack.enter_context(connect_and_send(capped, HEALTH + waiting)))
            assert read_reply(peers[-1]).status_code == 200
        with connect_and_send(capped, HEALTH) as newcomer:
            assert "max_connections" in error_of(read_reply(newcomer), 429, "overloaded")["error"]
        worker.resume()
        assert [read_reply(peer).status_code for peer in peers] == [200] * CONNECTIONS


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
