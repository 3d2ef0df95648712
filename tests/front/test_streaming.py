"""Streams whose worker dies, and readers who leave or lag."""

import json
import os
import signal

import pytest

from seqserve.contract import fault_triggers
from support.server import Server, error_of, eventually

TEXT = "find me a movie with chris pratt"
TOKENS = 900


@pytest.fixture(scope="module", params=["native", "transformers"])
def faulty(request, bart):
    settings = {"engine": request.param, "max_output_tokens": 1000, "max_batch_size": 1}
    with Server(faulty=True, model=bart, stall_timeout=100, **settings) as running:
        assert running.status()["engine"] == request.param
        yield running


def body(tokens=TOKENS, **way):
    return {
        "inputs": TEXT,
        "parameters": {"min_new_tokens": tokens, "max_new_tokens": tokens} | way,
    }


def events(server, request):
    with server.http.stream("POST", "/generate_stream", json=request) as reply:
        assert reply.headers["content-type"] == "text/event-stream"
        yield from (json.loads(line.removeprefix("data:")) for line in reply.iter_lines() if line)


@pytest.mark.parametrize(
    "way", [{"no_repeat_ngram_size": 3}, {"do_sample": True, "seed": 5}], ids=str
)
def test_a_stream_goes_on_from_the_same_token(faulty, way):
    # The kill must come in mid-answer. transformers takes longer over these than the other engine.
    tokens = TOKENS if faulty.status()["engine"] == "native" else TOKENS // 3
    request = body(tokens, **way)
    expected = faulty.answer(TEXT, **request["parameters"])
    pid, replayed = faulty.pid("generate"), faulty.metric("replayed_total")
    found = []
    for event in events(faulty, request):
        found.append(event)
        if len(found) == 5:
            os.kill(pid, signal.SIGKILL)

    assert faulty.metric("replayed_total") == replayed + 1
    assert [event["index"] for event in found] == list(range(1, tokens + 1))
    assert "".join(event["token"]["text"] for event in found) == expected
    assert found[-1]["generated_text"] == expected


def test_a_reader_who_leaves_frees_the_worker(faulty):
    before = faulty.metric("output_tokens_total")
    stream = events(faulty, body(no_repeat_ngram_size=3))
    next(stream)
    stream.close()
    eventually(lambda: faulty.metric("queue_depth") == 0)
    faulty.answer("hello", max_new_tokens=1)
    assert faulty.metric("output_tokens_total") - before < TOKENS


def test_a_reader_who_never_reads_holds_up_nobody(faulty):
    before = faulty.metric("output_tokens_total")
    with faulty.unread(body(), "/generate_stream"):
        eventually(lambda: faulty.metric("output_tokens_total") == before + TOKENS)
        eventually(lambda: faulty.metric("queue_depth") == 0)
        assert faulty.post("hello").status_code == 200


def test_a_guilty_input_is_named(faulty):
    text, seed = fault_triggers.trigger("generate", "nan")
    reply = faulty.http.post(
        "/generate_stream", json={"inputs": text, "parameters": {"seed": seed}}
    )
    assert error_of(reply, 422, "input_crashes_model")["error_type"] == "generation"
