"""A repeated text is answered from the cache, only for the caller and the model that made it."""

import json
import os
import shutil
import signal

import pytest

from support import models
from support.server import PREDICT, ForkedServer, eventually
from support.translators import COPYING

DEFAULT = {"env": {"SEQSERVE_ANSWER_CACHE": "64MiB"}}
TEXT = "Ada Lovelace wrote the book"


@pytest.fixture(scope="module")
def cached(bart, tagger):
    with ForkedServer(model=bart, annotator="ner", annotator_model=tagger, **DEFAULT) as running:
        yield running


def hits_of(server, call):
    before = server.metric("answer_cache_hits_total")
    call()
    return server.metric("answer_cache_hits_total") - before


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"num_beams": 3, "num_return_sequences": 2},
        {"do_sample": True, "seed": 3},
        {"details": True, "top_n_tokens": 2},
        {"choices": ["dog", "fox"]},
        {"stop": ["never said"], "max_new_tokens": 5},
    ],
)
def test_a_hit_is_the_same_reply_and_needs_no_worker(cached, parameters):
    first = cached.predict(TEXT, **parameters)
    workers = [cached.pid(stage) for stage in ("annotate", "generate")]
    for pid in workers:
        os.kill(pid, signal.SIGSTOP)
    try:
        assert cached.predict(TEXT, **parameters) == first
    finally:
        for pid in workers:
            os.kill(pid, signal.SIGCONT)
    assert cached.restarts() == 0


def test_a_stream_is_the_same_from_the_cache(cached):
    def stream():
        return cached.http.post("/generate_stream", json={"inputs": "a stream"}).text

    first = stream()
    assert hits_of(cached, stream) == 1
    assert stream() == first


def test_no_hit_for_another_caller_or_an_unseeded_sample(cached):
    def send(caller, **parameters):
        body = {"instances": ["a secret"], "parameters": parameters}
        cached.http.post(PREDICT, json=body, headers={"X-Caller": caller}).raise_for_status()

    assert hits_of(cached, lambda: [send("ann"), send("bob")]) == 0
    assert hits_of(cached, lambda: [send("ann", do_sample=True) for _ in range(2)]) == 0
    assert hits_of(cached, lambda: send("ann")) == 1


def test_an_edited_text_computes_only_its_new_sentence_and_the_cache_is_bounded(copier):
    with ForkedServer(model=copier, answer_cache="20KiB", **COPYING) as server:
        server.answer("The dog ran. The fox sat.")
        assert hits_of(server, lambda: server.answer("The dog ran. The fox ran.")) == 1
        server.predict(*(f"Number {number}." for number in range(100)))
        assert hits_of(server, lambda: server.answer("The dog ran.")) == 0


def test_new_weights_give_new_answers(bart, tmp_path):
    folder = shutil.copytree(bart, tmp_path / "model")
    with ForkedServer(model=folder, **DEFAULT) as server:
        (before,) = server.predict(TEXT)
        revision = server.status()["revision"]
        model, _ = models.load(folder)
        model.final_logits_bias[0, 20] += 50
        model.save_pretrained(folder)
        os.kill(server.process.pid, signal.SIGHUP)
        eventually(lambda: server.status()["revision"] != revision)
        assert json.dumps(server.predict(TEXT)) != json.dumps([before])
