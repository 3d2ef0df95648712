"""TGI's routes, through Hugging Face's own client."""

import json

import pytest
from huggingface_hub import InferenceClient, errors

from support import models
from support.server import ForkedServer, error_of, eventually
from support.shared_server import shared_model

TEXT = "find me a movie with chris pratt"
LONG = "word " * 1461


@pytest.fixture(scope="module")
def client(server):
    return InferenceClient(server.url)


def post(server, path, text=TEXT, **parameters):
    return server.http.post(path, json={"inputs": text, "parameters": parameters})


@pytest.mark.parametrize("way", [{}, {"do_sample": True, "seed": 7, "temperature": 1.5}], ids=str)
def test_generating_and_streaming_give_predicts_answer(server, client, way):
    (expected,) = server.predict(TEXT, max_new_tokens=40, **way)
    way = way | {"max_new_tokens": 40}
    assert client.text_generation(TEXT, **way) == expected["answer"]
    assert "".join(client.text_generation(TEXT, stream=True, **way)) == expected["answer"]
    warned = {key: expected[key] for key in expected.keys() & {"warnings"}}
    assert post(server, "/generate", **way).json() == {
        "generated_text": expected["answer"],
        **warned,
    }

    details = client.text_generation(TEXT, details=True, **way).details
    *events, last = client.text_generation(TEXT, stream=True, details=True, **way)
    assert [event.token.id for event in [*events, last]] == [token.id for token in details.tokens]
    assert [event.index for event in [*events, last]] == [*range(1, len(details.tokens) + 1)]
    assert all(event.generated_text is None for event in events)
    assert last.generated_text == expected["answer"]
    assert sum(t.logprob for t in details.tokens) == pytest.approx(expected["logprob"], abs=1e-3)
    assert last.details.input_length == expected["usage"]["input_tokens"]
    for found in (details, last.details):
        assert found.generated_tokens == expected["usage"]["output_tokens"]
        assert found.finish_reason == expected["finish_reason"].replace("stop", "eos_token")
        assert found.seed == way.get("seed")


def test_a_temperature_samples_and_the_seed_it_reports_repeats_it(client):
    first = client.text_generation(TEXT, temperature=3.0, details=True)
    again = client.text_generation(TEXT, temperature=3.0, seed=first.details.seed)
    assert again == first.generated_text


def test_a_stop_sequence_ends_the_answer(server, client):
    way = {"seed": 1, "temperature": 3.0, "max_new_tokens": 60}
    whole = client.text_generation(TEXT, **way)
    stop = next(whole[i : i + 2] for i in range(5, 50) if whole[i : i + 2].isascii())
    expected = whole[: whole.index(stop) + 2]

    found = client.text_generation(TEXT, stop=["never seen", stop], details=True, **way)
    assert (found.generated_text, found.details.finish_reason) == (expected, "stop_sequence")
    assert "".join(client.text_generation(TEXT, stop=[stop], stream=True, **way)) == expected
    assert server.metric("queue_depth") == 0


def test_truncate_keeps_the_end_and_says_so(server, client):
    reply = post(server, "/generate", LONG + TEXT, truncate=9).json()
    assert [warning["code"] for warning in reply.pop("warnings")] == ["truncated", "cut"]
    assert reply == {"generated_text": server.answer(TEXT), "truncated": {"text": 1461}}
    found = client.text_generation(LONG, truncate=5000, details=True)
    assert 1020 < found.details.input_length <= 1024


def test_the_full_text(client):
    assert client.text_generation(TEXT, return_full_text=True) == TEXT + client.text_generation(
        TEXT
    )


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("text", "way", "named"),
    [
        (LONG, {}, "the limit is 1024.*set truncate"),
        (" ", {}, "inputs is empty"),
        (TEXT, {"max_new_tokens": 5000}, "max_new_tokens"),
        (TEXT, {"frequency_penalty": 0.5}, "frequency_penalty"),
        (TEXT, {"best_of": 2}, "best_of"),
        (TEXT, {"watermark": True}, "watermark"),
        (TEXT, {"grammar": {"type": "regex", "value": "(a"}}, "unclosed group"),
        (TEXT, {"stop": [""]}, "stop"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_is_the_clients_own_error(client, text, way, named, stream):
    with pytest.raises(errors.ValidationError, match=named):
        client.text_generation(text, stream=stream, **way)


def test_values_that_ask_for_nothing_pass(client):
    way = {"best_of": 1, "watermark": False, "typical_p": 1.0, "top_n_tokens": 0, "stop": []}
    assert client.text_generation(TEXT, **way) == client.text_generation(TEXT)


def test_errors_keep_their_shape(server):
    body = error_of(post(server, "/generate_stream", LONG), 422, "input_too_long")
    assert body["error_type"] == "validation"
    assert sum(body["details"][0]["parts"].values()) == body["details"][0]["tokens"]
    error_of(server.http.post("/", content=b"{"), 400, "malformed_request")


def test_info_and_health(server):
    assert server.http.get("/info").json()["max_input_tokens"] == 1024
    assert server.http.get("/health").status_code == 200
    assert InferenceClient(server.url, provider="hf-inference").health_check()


marked = shared_model(
    "bart-with-markup",
    model=models.bart,
    prompt="translate : {text} .",
    annotator="ner",
    annotator_model=models.tagger,
    entity_markup="insert",
)


def test_tokenize_accounts_for_every_token(marked):
    for text, way in ((TEXT + " 😀 hello", {}), (LONG, {}), (LONG + "nina", {"truncate": 30})):
        tokens = post(marked, "/tokenize", text, **way).json()
        own = [token for token in tokens if not token["added"]]
        assert all(text[token["start"] : token["stop"]] == token["text"] for token in own)
        assert own[-1]["stop"] == len(text)
        assert [token["text"] for token in tokens[:2]] == ["<s>", "translate"]
        assert all(token["added"] for token in tokens[:3] + tokens[-2:])
        reply = post(marked, "/generate", text, details=True, **way).json()
        if "error" in reply:
            assert len(tokens) == reply["details"][0]["tokens"]
            assert len(own) == reply["details"][0]["parts"]["text"]
        else:
            assert len(tokens) == reply["details"]["input_length"]
    tokens = post(marked, "/tokenize").json()
    written = "translate : find me a movie with <e> ( PER ) chris pratt </e> ."
    assert [token["id"] for token in tokens] == models.bart_tokenizer()(written)["input_ids"]
    assert "".join(t["text"] for t in tokens if t["part"] == "entities").count("PER") == 1


def test_a_full_queue_and_a_deadline_in_mid_stream(t5):
    limits = {"max_queue": 1, "request_timeout": 3, "max_output_tokens": 10**6}
    endless = {"inputs": TEXT, "parameters": {"min_new_tokens": 10**6}}
    with ForkedServer(model=t5, **limits) as server:
        with server.http.stream("POST", "/generate_stream", json=endless) as reply:
            with pytest.raises(errors.OverloadedError):
                InferenceClient(server.url).text_generation(TEXT)
            *tokens, error = (json.loads(line[5:]) for line in reply.iter_lines() if line)
        assert tokens
        assert (error["code"], error["error_type"]) == (
            "deadline_exceeded",
            "incomplete_generation",
        )
        eventually(lambda: server.metric("requests_total", code="deadline_exceeded") == 1)
