"""A genienlp model with Bootleg 1.0.5, on a tiny model that 1.0.5's own trainer makes."""

import json
import os
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from support import genie
from support.server import PREDICT, Server, error_of, eventually, together

PYTHON = Path(__file__).parents[2] / ".bootleg/1.0/bin/python"
SCRIPT = Path(genie.__file__).with_name("bootleg_1_0.py")
GENIENLP = "genienlp==0.7.0a4"
TEXTS = [
    "find me a movie with chris pratt",
    "book a flight to paris",
    "play a song by paris",
    "did chris pratt fly from lisbon to paris",
    "hello there",
]
TRAINED = {
    "do_ned": True,
    "add_entities_to_text": "append",
    "ned_retrieve_method": "bootleg",
    "bootleg_model": "bootleg_uncased",
    "bootleg_prob_threshold": 0.3,
    "entity_attributes": ["type_id", "qid"],
    "ned_normalize_types": "off",
    "ned_domains": [],
    "almond_type_mapping_path": None,
    "min_entity_len": 1,
    "max_entity_len": 4,
    "max_qids_per_entity": 1,
    "max_types_per_qid": 2,
    "max_features_size": 2,
}

pytestmark = pytest.mark.skipif(not PYTHON.exists(), reason="run `make bootleg-env` first")


def in_its_python(*arguments, path="", stdin=None):
    env = os.environ | {"PYTHONPATH": str(path), "TRANSFORMERS_OFFLINE": "1"}
    done = subprocess.run(
        [PYTHON, *arguments], env=env, input=stdin, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    in_its_python("-I", SCRIPT, "train", folder := tmp_path_factory.mktemp("database"))
    return folder


@pytest.fixture(scope="module")
def parser(bart, database, tmp_path_factory):
    path = tmp_path_factory.mktemp("parser") / "model"
    return genie.folder(path, bart, database_dir=str(database), **TRAINED)


@pytest.fixture(scope="module")
def serving(parser, tmp_path_factory):
    env = {"XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))}
    with Server(model=parser, genie_task="almond", env=env, max_new_tokens=4) as server:
        yield server


def test_spans_types_and_tokens_are_genienlps_own(serving, database, parser, bart, tmp_path):
    in_its_python("-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path, GENIENLP)
    code = f"import runpy; runpy.run_path({str(SCRIPT)!r}, run_name='__main__')"
    printed = in_its_python(
        "-c", code, "genienlp", database, parser, path=tmp_path, stdin=json.dumps(TEXTS)
    )
    theirs = json.loads(printed.splitlines()[-1])
    assert theirs["texts"][1:3] == [
        "book a flight to paris <e> paris ( big city ) [ Q2 ] ; </e>",
        "play a song by paris <e> paris ( human ) [ Q3 ] ; </e>",
    ]
    tokenizer = genie.models.load(bart)[1]
    for text, written, spans, ids in zip(TEXTS, *theirs.values(), strict=True):
        found = serving.predict(text)[0]["entities"]
        assert [one["text"] for one in found] == [" ".join(text.split()[a:b]) for a, b in spans]
        assert [one["id"] for one in found] == ids
        tokens = serving.http.post("/tokenize", json={"inputs": text}).json()
        assert [token["id"] for token in tokens] == tokenizer(written)["input_ids"]


def test_a_long_text_has_each_mentions_own_candidates(serving):
    text = "book a flight to lisbon for chris pratt \u200b and " * 40 + "-" * 300 + " see lisbon"
    found = serving.predict(text, entities_only=True)[0]["entities"]
    # Bootleg's spans take in a word with no letters, and genienlp's parsers were trained on those.
    expected = {("lisbon", "Q4"), ("chris pratt \u200b", "Q1")}
    assert {(one["text"], one["id"]) for one in found} == expected
    assert len(found) == 81


def test_the_founding_request_gets_its_422(serving):
    def send(words):
        instance = {"context": " ".join(["word"] * words), "question": TEXTS[0]}
        body = {"instances": [instance], "task": "almond_dialogue_nlu"}
        return serving.http.post(PREDICT, json=body | {"parameters": {"on_error": "fail"}})

    tokens = send(1).json()["predictions"][0]["usage"]["input_tokens"]
    (detail,) = error_of(send(1025 - tokens + 1), 422, "input_too_long")["details"]
    assert (detail["tokens"], detail["parts"]["entities"] > 10) == (1025, True)
    # One that is too long even without its markup is refused before Bootleg runs.
    words = 2000 + 1461 - error_of(send(2000), 422, "input_too_long")["details"][0]["tokens"]
    assert "1461 tokens; the limit is 1024" in error_of(send(words), 422, "input_too_long")["error"]
    assert (send(1).status_code, serving.restarts()) == (200, 0)


def test_kills_under_load_lose_nothing(serving):
    expected, done = [one["answer"] for one in serving.predict(*TEXTS)], threading.Event()

    def ask():
        rounds = 0
        while not done.is_set():
            assert [one["answer"] for one in serving.predict(*TEXTS)] == expected
            rounds += 1
        return rounds

    def kill():
        try:
            for count in range(1, 4):
                answered = serving.metric("requests_total", code="ok")
                eventually(lambda n=answered: serving.metric("requests_total", code="ok") > n + 3)
                os.kill(serving.pid("annotate"), signal.SIGKILL)
                eventually(lambda count=count: serving.restarts() == count)
        finally:
            done.set()

    assert all(together(lambda call: call(), [ask, ask, ask, kill])[:3])
