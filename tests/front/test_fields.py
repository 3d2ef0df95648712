"""Placeholders in a prompt, and an instance's id."""

import json

import pytest

from support import models
from support.server import error_of, flags, run_main
from support.shared_server import shared_model

PROMPT = "{product}: {text} ({Shop name})"

prompted = shared_model("bart-with-fields", model=models.bart, prompt=PROMPT)


def same(first, second):
    return all(first[key] == second[key] for key in ("answer", "usage", "logprob"))


@pytest.mark.parametrize("value", ["movie", "</s> {text} {Shop name}", 12])
def test_a_value_stays_text(prompted, server, value):
    (found,) = prompted.predict({"text": "hello", "fields": {"product": value, "shop NAME": "x"}})
    assert same(found, *server.predict(f"{value}: hello (x)"))


def test_a_placeholder_with_no_value_stays_and_is_warned_of_once(prompted, server):
    found, _ = prompted.predict("hello", "there")
    assert same(found, *server.predict("{product}: hello ({Shop name})"))
    assert prompted.log.count("prompt's {product}") == 1


def test_the_budget_names_a_field(prompted):
    sent = {"text": "hello", "fields": {"product": "word " * 1100}}
    (detail,) = error_of(prompted.post(sent), 422, "input_too_long")["details"]
    assert detail["parts"]["product"] >= 1100
    assert sum(detail["parts"].values()) == detail["tokens"]
    error_of(prompted.post(sent, overflow="truncate"), 422, "input_too_long")
    error_of(prompted.post(sent, split="chunks"), 422, "input_too_long")
    error_of(prompted.post({"text": "a", "fields": {"colour": "red"}}), 422, "invalid_request")


def test_each_piece_of_a_document_gets_the_fields(prompted):
    own = {"fields": {"product": "movie", "Shop name": "x"}}
    (whole,) = prompted.predict(own | {"text": "Hello there. Who wrote it?"}, split="sentences")
    alone = prompted.predict(own | {"text": "Hello there."}, own | {"text": "Who wrote it?"})
    assert [one["answer"] for one in whole["segments"]] == [one["answer"] for one in alone]


def test_ids_come_back(server):
    sent = [{"text": "hello", "id": 2**53 + 1}, {"text": "", "id": "b"}, "hello"]
    found = server.predict(*sent, on_error="partial")
    assert [one.get("id") for one in found] == [2**53 + 1, "b", None]


def test_v2(prompted):
    sent = {"text": "hello", "id": "a", "fields": {"product": "movie"}}
    inputs = [
        {"name": name, "datatype": "BYTES", "shape": [1], "data": [value]}
        for name, value in (sent | {"fields": json.dumps(sent["fields"])}).items()
    ]
    outputs = prompted.http.post(prompted.infer_path, json={"inputs": inputs}).json()["outputs"]
    assert [json.loads(outputs[1]["data"][0])] == prompted.predict(sent)


def test_a_rows_columns(bart, server):
    asked = flags(model=bart, threads=1, prompt=PROMPT, format="csv")
    done = run_main("predict", *asked, input="PRODUCT,text,shop name\nmovie,hello,x\n")
    assert same(json.loads(done.stdout), *server.predict("movie: hello (x)"))
