"""The two V1 routes of our own."""

import json

import pytest

from support.server import error_of

TEXT = "Hello there. Find me a movie with chris pratt."


def post(server, verb, *instances, **parameters):
    body = {"instances": instances, "parameters": parameters}
    return server.http.post(f"/v1/models/model:{verb}", json=body)


@pytest.mark.parametrize(
    "parameters",
    [{}, {"num_beams": 3}, {"split": "sentences"}, {"stop": ["e"]}, {"choices": ["a b", "c"]}],
)
def test_a_streams_parts_join_to_its_prediction(server, parameters):
    lines = post(server, "stream", TEXT, **parameters).text.strip().split("\n\n")
    *parts, last = (json.loads(line.removeprefix("data: ")) for line in lines)
    assert last["predictions"] == server.predict(TEXT, **parameters)
    assert "".join(part["text"] for part in parts) == last["predictions"][0]["answer"]


def test_a_stream_is_refused_before_it_begins(server):
    error_of(post(server, "stream", "word " * 2000), 422, "input_too_long")
    error_of(post(server, "stream", "a", "b"), 422, "invalid_request")


def test_a_count_is_what_predicting_would_find(server):
    sent = [TEXT, "word " * 2000, ""]
    fits, long, empty = post(server, "count", *sent).json()["counts"]
    predicted = server.predict(*sent, on_error="partial")
    assert fits["tokens"] == sum(fits["parts"].values()) == predicted[0]["usage"]["input_tokens"]
    assert [long["refusal"], empty["refusal"]] == predicted[1:]
    assert long["tokens"] == predicted[1]["details"][0]["tokens"]
    (cut,) = post(server, "count", sent[1], overflow="truncate").json()["counts"]
    assert cut["truncated"] == server.predict(sent[1], overflow="truncate")[0]["truncated"]
