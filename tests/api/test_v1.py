"""The V1 route: instances, predictions and parameters."""

import codecs
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqserve.request.parameters import Parameters
from support.server import INFER, PREDICT, error_of, together


def test_a_prediction(server):
    (prediction,) = server.predict("find me a movie with Chris Pratt")

    (entity,) = prediction.pop("entities")
    assert entity.pop("probability") > 0.9
    assert entity == {
        "text": "Chris Pratt",
        "field": "text",
        "start": 21,
        "end": 32,
        "id": None,
        "title": None,
        "types": ["PER"],
    }
    assert [warning["code"] for warning in prediction.pop("warnings")] == ["cut"]
    assert set(prediction) == {"answer", "finish_reason", "logprob", "score", "usage"}
    assert prediction["logprob"] < 0
    assert prediction["score"] == {}


def test_the_three_forms_of_an_instance_agree(server):
    forms = ["hello there", {"text": "hello there"}, {"context": "hello", "question": "there"}]
    assert len({(p["answer"], p["usage"]["input_tokens"]) for p in server.predict(*forms)}) == 1


def test_the_annotator_reads_the_question_or_else_the_context(server):
    both, alone = server.predict(
        {"context": "lisbon", "question": "france"}, {"context": "lisbon", "question": ""}
    )
    assert [(e["field"], e["text"]) for e in both["entities"]] == [("question", "france")]
    assert [(e["field"], e["text"]) for e in alone["entities"]] == [("context", "lisbon")]


@pytest.mark.parametrize(
    "kind", [None, "application/x-www-form-urlencoded", "application/json; charset=utf-8"]
)
@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
def test_any_content_type_and_a_byte_order_mark(server, kind, mark):
    headers = {"content-type": kind} if kind else {}
    reply = server.http.post(PREDICT, content=mark + b'{"instances":["hello"]}', headers=headers)
    assert reply.json()["predictions"][0]["answer"] == server.answer("hello")


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"instances": [""]}, "text"),
        ({"instances": [" "]}, "text"),
        ({"instances": [{}]}, "text"),
        ({"instances": [None]}, "text"),
        ({"instances": [[]]}, "text"),
        ({"instances": [{"context": "", "question": " "}]}, "question"),
        ({"instances": [{"text": 1}]}, "text"),
        ({"instances": [{"txet": "a"}]}, "txet"),
        ({"instances": []}, "instances"),
        ({"instances": "hello"}, "instances"),
        ({}, "instances"),
        ([], "body"),
        (None, "body"),
    ],
)
def test_empty_or_misshapen_input_names_the_field(server, body, field):
    reply = server.http.post(PREDICT, content=json.dumps(body))
    assert error_of(reply, 422, "invalid_request")["details"][0]["field"] == field


@pytest.mark.parametrize("path", [PREDICT, INFER])
@pytest.mark.parametrize(
    "body", [b"", b"{", b'{"instances":["\\ud800"]}', b'["\xff"]', b"[" * 9999]
)
def test_not_json_or_not_unicode(server, path, body):
    error_of(server.http.post(path, content=body), 400, "malformed_request")


@pytest.mark.parametrize(
    ("parameters", "name"),
    [
        ({"temperature": -1}, "temperature"),
        ({"max_new_tokens": 2000}, "max_new_tokens"),
        ({"max_new_tokens": 0}, "max_new_tokens"),
        ({"max_new_tokens": "3"}, "max_new_tokens"),
        ({"max_tokens": 3}, "max_tokens"),
        ({"seed": 2**64}, "seed"),
        ({"top_p": 0}, "top_p"),
        ({"num_beams": 17}, "num_beams"),
        ({"num_beams": 2, "do_sample": True}, "num_beams"),
        ({"min_new_tokens": 5, "max_new_tokens": 4}, "min_new_tokens"),
        ({"num_return_sequences": 3, "num_beams": 2}, "num_return_sequences"),
        ({"overflow": "cut"}, "overflow"),
    ],
)
def test_a_bad_parameter_is_named(server, parameters, name):
    body = error_of(server.post("hello", **parameters), 422, "invalid_request")
    assert body["details"] == [{"field": f"parameters.{name}"}]


def test_null_means_not_given(server):
    assert server.answer("hello", **dict.fromkeys(Parameters.model_fields)) == server.answer(
        "hello"
    )


@pytest.mark.parametrize("temperature", [0, 1e-30])
def test_the_lowest_temperatures_are_greedy(server, temperature):
    assert server.answer("hello", do_sample=True, temperature=temperature) == server.answer("hello")


def test_a_cut_output_says_so(server):
    (prediction,) = server.predict("hello", min_new_tokens=5, max_new_tokens=5)
    assert (prediction["finish_reason"], prediction["usage"]["output_tokens"]) == ("length", 5)
    predictions = server.predict(*(f"word {n}" for n in range(20)), max_new_tokens=100)
    assert "stop" in {prediction["finish_reason"] for prediction in predictions}


def test_candidates_begin_with_the_answer(server):
    (prediction,) = server.predict("hello", num_beams=4, num_return_sequences=3)
    first, *others = prediction["candidates"]
    assert first == {
        key: prediction[key] for key in ("answer", "logprob", "score", "finish_reason")
    }
    assert len(others) == 2


@pytest.mark.parametrize("way", [{}, {"num_beams": 3}, {"do_sample": True, "seed": 5}])
def test_an_answer_does_not_depend_on_its_batch(server, way):
    alone = server.answer("find me a movie", **way)
    assert server.predict("find me a movie", "word " * 900, **way)[0]["answer"] == alone
    crowd = [f"word {n}" for n in range(63)]
    assert server.predict(*crowd, "find me a movie", **way)[-1]["answer"] == alone
    ways = [way, {"num_beams": 2}, {"do_sample": True}] * 4
    assert set(together(lambda w: server.answer("find me a movie", **w), ways)[::3]) == {alone}


def test_samples_differ_without_a_seed(server):
    assert len({server.answer("hello", do_sample=True, min_new_tokens=8) for _ in range(5)}) > 1


TEXT = st.text(st.characters(), max_size=20) | st.sampled_from(["<mask>", "</s>", "chris pratt"])
SCALARS = st.none() | st.booleans() | st.integers(-2, 20) | st.integers() | st.floats() | TEXT
JSON = st.recursive(
    SCALARS, lambda x: st.lists(x, max_size=3) | st.dictionaries(TEXT, x, max_size=3)
)
FIELDS = st.dictionaries(st.sampled_from(["text", "context", "question"]), TEXT | SCALARS)
PARAMETERS = st.dictionaries(
    st.sampled_from(sorted(Parameters.model_fields)),
    st.integers(0, 5) | st.booleans() | st.floats(0, 2) | SCALARS,
    max_size=3,
)
V1 = st.fixed_dictionaries(
    {"instances": st.lists(TEXT | FIELDS | JSON, max_size=3)}, optional={"parameters": PARAMETERS}
)
TENSOR = st.fixed_dictionaries(
    {
        "name": st.sampled_from(["text", "context", "question"]),
        "datatype": st.just("BYTES"),
        "shape": st.just([1]) | st.lists(st.integers(-1, 2), max_size=3),
        "data": st.lists(TEXT | JSON, min_size=1, max_size=2),
    },
    optional={"parameters": st.fixed_dictionaries({"binary_data_size": SCALARS})},
)
V2 = st.fixed_dictionaries(
    {"inputs": st.lists(TENSOR, max_size=2)},
    optional={"parameters": PARAMETERS, "id": SCALARS, "outputs": JSON},
)


@settings(max_examples=400)
@given(st.tuples(st.just(PREDICT), V1 | JSON) | st.tuples(st.just(INFER), V2 | JSON))
def test_no_json_body_gives_a_500_or_harms_a_worker(server, request_):
    path, body = request_
    reply = server.http.post(path, content=json.dumps(body))
    assert reply.status_code in (200, 400, 413, 422), reply.text
    assert reply.json().get("code") != "input_crashes_model"
