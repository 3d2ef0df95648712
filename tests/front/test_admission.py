"""Limits, deadlines and disconnects. The annotator waits on a file, so nothing here is a race."""

import contextlib
import os
import signal

import pytest

from support.server import PREDICT, Server, error_of, eventually, together


@pytest.fixture(scope="module")
def small(bart):
    limits = {"max_queue": 4, "max_instances": 3, "max_request_bytes": "4KiB"}
    limits |= {"request_timeout": 5, "stall_timeout": 100}
    with Server(model=bart, annotator="support.annotators:Capitals", **limits) as running:
        yield running
        assert running.restarts() == 0


@pytest.fixture
def waiting(tmp_path):
    """A text that holds the annotator until the test ends."""
    (tmp_path / "hold").touch()
    yield f"wait {tmp_path / 'hold'}"
    (tmp_path / "hold").unlink()


def depth_becomes(server, depth):
    eventually(lambda: server.metric("queue_depth") == depth, f"a queue of {depth}")


def test_a_custom_annotator(small):
    (entity,) = small.predict("call Ada now")[0]["entities"]
    assert (entity["text"], entity["id"], entity["title"]) == ("Ada", "ada", "cpu")


def test_too_many_instances(small):
    body = error_of(small.post("a", "b", "c", "d"), 413, "request_too_large")
    assert body["details"] == [{"instances": 4, "limit": 3}]


def test_too_many_bytes_with_or_without_a_length(small):
    error_of(small.post("a" * 5000), 413, "request_too_large")
    error_of(small.http.post(PREDICT, content=iter([b" " * 3000] * 2)), 413, "request_too_large")


def test_a_full_queue_refuses_while_probes_answer_and_leavers_free_it(small, waiting):
    with contextlib.ExitStack() as callers:
        for _ in range(4):
            callers.enter_context(small.unread({"instances": [waiting]}))
        depth_becomes(small, 4)

        for reply in together(small.post, ["hello"] * 40):
            error_of(reply, 429, "overloaded")
            assert reply.headers["retry-after"] == "1"
        for probe in ("/v2/health/live", "/v2/health/ready", "/v1/models/model"):
            assert small.http.get(probe).status_code == 200
    depth_becomes(small, 0)
    assert small.metric("requests_total", code="cancelled") >= 4


def test_a_deadline(small, waiting):
    error_of(small.post(waiting), 504, "deadline_exceeded")
    assert small.metric("queue_depth") == 0


def test_a_caller_who_leaves_while_its_job_is_on_the_generator_frees_the_slot(small):
    pid = small.pid("generate")
    admitted, tokens = small.metric("input_tokens_count"), small.metric("output_tokens_total")
    os.kill(pid, signal.SIGSTOP)
    try:
        parameters = {"min_new_tokens": 500, "max_new_tokens": 500}
        with small.unread({"instances": ["hello"], "parameters": parameters}):
            eventually(lambda: small.metric("input_tokens_count") > admitted)
        depth_becomes(small, 0)
    finally:
        os.kill(pid, signal.SIGCONT)
    small.predict("hello", min_new_tokens=2, max_new_tokens=2)
    assert small.metric("output_tokens_total") == tokens + 2
