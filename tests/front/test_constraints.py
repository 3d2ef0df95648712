"""Constraints, choices, banned phrases and token details, through real servers."""

import json
import math
import os
import random
import re
import signal

import jsonschema
import pytest
from huggingface_hub import InferenceClient

from support import models, translators
from support.server import ForkedServer, Server, error_of, eventually, flags, run_main, together
from support.shared_server import shared_model

TEXT = "find me a movie"
WAYS = [
    {},
    {"num_beams": 3, "num_return_sequences": 2},
    {"do_sample": True, "seed": 1, "num_return_sequences": 2},
]


t5_server = shared_model("t5", model=models.t5)


def random_pattern(rng, depth=3):
    if not depth:
        return rng.choice(
            ["a", "the", " dog", "[0-9]", "[a-f]", " ", r"\.", "Zq", "é|x", "hello there"]
        )
    one, other = (random_pattern(rng, rng.randrange(depth)) for _ in range(2))
    return rng.choice(
        [
            f"({one})({other})",
            f"{one}|{other}",
            f"({one}){{1,3}}",
            f"({one})?({other})",
            f"({one})+",
        ]
    )


def random_schema(rng, depth=2):
    simple = [{"type": "boolean"}, {"enum": ["é", 'a"b', 3]}, {"type": "string", "maxLength": 3}]
    simple.append({"type": "integer", "minimum": -5, "maximum": 120})
    if not depth:
        return rng.choice(simple)
    one, other = (random_schema(rng, rng.randrange(depth)) for _ in range(2))
    record = {
        "type": "object",
        "properties": {"b": one, "a": other},
        "required": ["b"],
        "additionalProperties": False,
    }
    return rng.choice([record, {"type": "array", "items": one, "minItems": 1, "maxItems": 2}])


def stopped(server, parameters):
    (found,) = server.predict(TEXT, **parameters)
    return [
        one["answer"] for one in found.get("candidates", [found]) if one["finish_reason"] == "stop"
    ]


@pytest.mark.parametrize(
    ("name", "engine"),
    [("bart", "native"), ("t5", "native"), ("t5", "transformers"), ("marian", "native")],
)
def test_what_stops_matches_alone_in_a_batch_and_across_a_crash(request, tmp_path, name, engine):
    folder = translators.marian(tmp_path, ()) if name == "marian" else request.getfixturevalue(name)
    rng = random.Random(0)
    constraints = [{"regex": random_pattern(rng)} for _ in range(15)]
    constraints += [{"json_schema": random_schema(rng)} for _ in range(12 * (name == "bart"))]
    cases = [
        one | way | {"max_new_tokens": rng.choice([6, 60])} for one in constraints for way in WAYS
    ]
    with Server(model=folder, engine=engine) as server:
        if name == "marian":  # it has few letters
            cases = [case for case in cases if server.post(TEXT, **case).status_code == 200]
        alone = [stopped(server, case) for case in cases]
        assert sum(map(len, alone)) > len(cases) / 2 > 5
        for case, answers in zip(cases, alone, strict=True):
            for answer in answers:
                if "regex" in case:
                    assert re.fullmatch(case["regex"], answer), case
                else:
                    jsonschema.validate(json.loads(answer), case["json_schema"])
        assert together(lambda case: stopped(server, case), cases) == alone

        worker = server.pid("generate")
        os.kill(worker, signal.SIGSTOP)

        def kill():
            eventually(lambda: server.metric("queue_depth") == len(cases))
            os.kill(worker, signal.SIGKILL)

        assert (
            together(lambda case: stopped(server, case) if case else kill(), [*cases, None])[:-1]
            == alone
        )


def test_a_constraint_that_the_free_answer_meets_changes_nothing():
    with ForkedServer(model="google/flan-t5-small") as server:
        for text in [
            "translate English to German: The house is small.",
            "What is 2 + 2?",
            "Who wrote Hamlet?",
        ]:
            how = {"details": True, "clean_up_tokenization_spaces": False}  # as under a constraint
            (free,) = server.predict(text, **how)
            for regex in (re.escape(free["answer"]).replace("\\ ", " "), ".+"):
                assert server.predict(text, regex=regex, **how) == [free]
        assert (
            server.answer("Is the sky blue?", grammar='start: "Surely " ("yes" | "no")')
            == "Surely yes"
        )


def test_refusals_are_quick_and_name_the_cause(t5_server):
    slow = (
        "start: "
        + " ".join(f"a{n}" for n in range(200))
        + "".join(f"\na{n}: /[a-z]{{1,{n + 900}}}x/ & /.*y.{{{n}}}/" for n in range(200))
    )
    deep = {
        "$defs": {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}]} for n in range(2000)},
        "$ref": "#/$defs/d0",
    }
    causes = [
        ({"regex": "(a"}, "unclosed group"),
        ({"regex": "a(?=b)"}, "look-around"),
        ({"regex": r"[a-z]+\{"}, "cannot write"),
        ({"regex": "Łódź"}, "'Ł'"),
        ({"regex": "a" * 100_001}, "limit is 100000"),
        ({"json_schema": {"type": "object"}}, "'{'"),
        ({"json_schema": {"type": "colour"}}, "colour"),
        ({"json_schema": {"properties": 3}}, "json_schema"),
        ({"json_schema": deep}, "json_schema"),
        ({"grammar": 'start: WORD "}"\nWORD: /[a-z]+/'}, "'}'"),
        ({"grammar": "start: missing"}, "missing"),
        ({"grammar": slow}, "grammar"),
        ({"regex": "a", "choices": ["a"]}, "cannot go with regex"),
        ({"regex": "a", "stop": ["a"]}, "cannot go with stop"),
        ({"regex": "a+", "answer_prefix": "hello"}, "answer_prefix"),
        ({"choices": ["a", "{b"]}, "choices.1 has '{'"),
        ({"choices": ["a"], "num_beams": 2}, "cannot go with num_beams"),
        ({"choices": ["a b c d"], "max_new_tokens": 2}, "max_new_tokens is 2"),
    ]
    for parameters, cause in causes:
        assert (
            cause in error_of(t5_server.post(TEXT, **parameters), 422, "invalid_request")["error"]
        )
    assert t5_server.answer(TEXT, regex=r"a\{|b") == "b"


def test_choices_and_targets(t5_server):
    choices = ["hello  there", "hello", " dog", "the dog", "hello", "Word_1"]
    (found,) = t5_server.predict(TEXT, choices=choices, num_return_sequences=9)
    ranked = found["candidates"]
    assert sorted(one["answer"] for one in ranked) == sorted(set(choices))
    targets = t5_server.predict(*({"text": TEXT, "target": one["answer"]} for one in ranked))
    total = sum(math.exp(one["logprob"]) for one in targets)
    assert [one["probability"] for one in ranked] == pytest.approx(
        [math.exp(one["logprob"]) / total for one in targets]
    )
    assert [one["answer"] for one in targets] == [one["answer"] for one in ranked]
    assert "probability" not in targets[0]
    assert t5_server.answer(TEXT, choices=choices) == found["answer"]
    stream = {"inputs": TEXT, "parameters": {"choices": ["hello  there"]}}
    assert (
        '"generated_text":"hello  there"'
        in t5_server.http.post("/generate_stream", json=stream).text
    )
    assert (
        t5_server.predict({"text": TEXT, "target": "a {"})[0]["unreadable"][0]["field"] == "target"
    )
    error_of(t5_server.post({"text": TEXT, "target": "a " * 600}), 422, "invalid_request")
    many = [f"{n} dog" for n in range(10_000)]
    assert t5_server.answer(TEXT, choices=many) in many


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_banned_phrases_however_they_are_spelt(server, way):
    rng, banned = random.Random(0), []
    for _ in range(12):
        (found,) = server.predict(TEXT, banned=banned, min_new_tokens=12, **way)
        assert not any(
            phrase in one["answer"] for one in found.get("candidates", [found]) for phrase in banned
        )
        start = rng.randrange(len(found["answer"]) - 3)
        banned.append(
            found["answer"][start : start + rng.randint(2, 7)].replace("\ufffd", "") or "x"
        )
    assert server.answer(TEXT, regex="word|text", banned=["or"]) == "text"


@pytest.mark.parametrize("way", [{}, {"num_beams": 2}, {"choices": ["the dog", "hello"]}], ids=str)
def test_details(t5_server, way):
    (found,) = t5_server.predict(TEXT, top_n_tokens=3, **way)
    assert "".join(token["text"] for token in found["tokens"]) == found["answer"]
    assert sum(token["logprob"] for token in found["tokens"]) == pytest.approx(found["logprob"])
    for token in found["tokens"]:
        logprobs = [one["logprob"] for one in token.pop("top")]
        assert len(logprobs) == 3
        assert logprobs == sorted(logprobs, reverse=True)
        assert logprobs[0] >= token["logprob"] if way else logprobs[0] == token["logprob"]
    assert t5_server.predict(TEXT, details=True, **way) == [found]


def test_tgis_names(server):
    generate = InferenceClient(server.url).text_generation
    assert re.fullmatch(r"\d\d", generate(TEXT, grammar={"type": "regex", "value": r"\d\d"}))
    assert generate(TEXT, grammar={"type": "json", "value": {"enum": ["a"]}}) == '"a"'
    assert {
        len(top) for top in generate(TEXT, top_n_tokens=2, details=True).details.top_tokens
    } == {2}
    assert {
        len(event.top_tokens) for event in generate(TEXT, top_n_tokens=2, details=True, stream=True)
    } == {2}
    best = generate(TEXT, best_of=3, do_sample=True, details=True)
    means = [
        sum(t.logprob for t in one.tokens) / len(one.tokens)
        for one in [best.details, *best.details.best_of_sequences]
    ]
    assert len(means) == 3
    assert means == sorted(means, reverse=True)
    assert generate(TEXT, do_sample=True, seed=best.details.seed) == best.generated_text


def test_settings_from_files(t5, tmp_path):
    (tmp_path / "labels.txt").write_bytes(b"\xef\xbb\xbfthe dog\r\n\r\nhello\r\n")
    (tmp_path / "seqserve.toml").write_text(
        f'version = 1\ngenerator = "{t5}"\nchoices = "@labels.txt"\n'
    )
    with ForkedServer(model=tmp_path) as server:
        assert server.answer(TEXT) == server.answer(TEXT, choices=["the dog", "hello"])
        assert server.answer(TEXT, regex="word") == "word"
    assert "unclosed group" in run_main("predict", "a", *flags(model=t5, regex="(")).stderr
    (tmp_path / "seqserve.toml").write_text('version = 1\nchoices = "@../other"\n')
    assert "own folder" in run_main("predict", "a", *flags(model=tmp_path)).stderr
