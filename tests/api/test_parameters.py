"""Each declared parameter has an effect, on each protocol that takes it."""

import json

import grpc
import pytest

from seqserve.contract.parameters import DECLARED
from seqserve.request.parameters import parse_unless_text
from support import clients
from support.clients import over_grpc, strings
from support.server import INFER, ForkedServer, error_of
from support.translators import COPYING

LONG = {"min_new_tokens": 16}
SAMPLE = LONG | {"do_sample": True, "seed": 1}
UNSURE = {"choices": ["a dog", "a cat"], "min_confidence": 1.0, "fallback": "other"}
PAGE = "<p>hello <b>my dog</b> there</p>"
# A value, and the text and other parameters with which it must change the reply.
EFFECTS = {
    "max_new_tokens": (2, "hello", {}),
    "min_new_tokens": (40, "hello", {}),
    "num_beams": (4, "hello", LONG),
    "num_return_sequences": (2, "hello", SAMPLE),
    "do_sample": (True, "hello", LONG | {"seed": 1}),
    "temperature": (50.0, "hello", SAMPLE),
    "top_k": (1, "hello", SAMPLE),
    "top_p": (0.01, "hello", SAMPLE),
    "repetition_penalty": (50.0, "hello", LONG),
    "no_repeat_ngram_size": (1, "hello", LONG),
    "length_penalty": (-10.0, "hello", {"num_beams": 8, "max_new_tokens": 40}),
    "seed": (2, "hello", SAMPLE),
    "special_tokens": (True, "hello </s> there", {}),
    "early_stopping": (
        True,
        "find me a movie",
        {"num_beams": 8, "max_new_tokens": 40},
    ),
    "typical_p": (0.01, "hello", SAMPLE),
    "bad_words_ids": ([[n] for n in range(4, 370)], "hello", LONG),
    "max_length": (3, "hello", {}),
    "min_length": (40, "hello", {}),
    "source_language": ("de", "Am 3. Oktober kam er.", {"split": "sentences"}),
    "answer_prefix": ("2024", "hello", {}),
    "stop": (list("aeiou"), "hello", LONG),
    "clean_up_tokenization_spaces": (True, "hello", {"answer_prefix": "a ."}),
    "split": ("sentences", "Hello there. Who is it?", {}),
    "protect": (True, "hello {there}", {}),
    "protect_patterns": (["there"], "hello there", {"protect": True}),
    "line_breaks": ("join", "Hello\nThere", {"split": "sentences"}),
    "banned": (["something"], "hello", {}),
    "choices": (["2024", "the dog"], "hello", {}),
    "min_confidence": (1.0, "hello", UNSURE | {"min_confidence": 0.0}),
    "fallback": ("none", "hello", UNSURE),
    "regex": ("2024", "hello", {}),
    "json_schema": ({"const": 7}, "hello", {}),
    "grammar": ('start: "a" "b"', "hello", {}),
    "entities_only": (True, "hello", {}),
    "redact": (["EMAIL"], "hello ann@example.org", {}),
    "redact_patterns": ({"greeting": "hello"}, "hello there", {}),
    "restore": (True, "hello ann@example.org", {"redact": ["EMAIL"], "answer_prefix": "[EMAIL_1]"}),
    "overflow": ("truncate", "word " * 1100, {}),
    "on_error": ("partial", "", {}),
    "request_timeout": (1e-6, "hello", {}),
}
OF_A_TRANSLATOR = {
    "text_format": ("xml", PAGE, {}),
    "ignore_tags": (["b"], PAGE, {"text_format": "xml"}),
    "splitting_tags": (["b"], PAGE, {"text_format": "xml"}),
    "non_splitting_tags": (["p"], "<p>hello</p><p>there</p>", {"text_format": "xml"}),
    "glossary": ({"hello": "good day"}, "hello there", {}),
}

# These need another model or another reply key, and have tests of their own.
ELSEWHERE = {"target_language", "adapter", "unreadable", "details", "top_n_tokens"}
ELSEWHERE |= {"alignment", "linked_only", "check", "message_syntax", "plural_count"}


def essence(prediction):
    return [prediction.get(key) for key in ("answer", "usage", "code")]


def v2_post(server, text, parameters):
    tensor = {"name": "text", "datatype": "BYTES", "shape": [1], "data": [text]}
    return server.http.post(INFER, json={"inputs": [tensor], "parameters": parameters})


def v1(server, text, parameters):
    reply = server.post(text, **parameters).json()
    return reply.get("code") or essence(reply["predictions"][0])


def v2(server, text, parameters):
    reply = v2_post(server, text, parameters).json()
    return reply.get("code") or essence(json.loads(reply["outputs"][1]["data"][0]))


def v2_grpc(server, text, parameters):
    sendable = {
        n: json.dumps(v) if isinstance(v, float | list | dict) else v for n, v in parameters.items()
    }
    try:
        response = over_grpc(server, clients.request([text], **sendable))
    except grpc.RpcError as error:
        return json.loads(error.details())["code"]
    return essence(json.loads(strings(response, "prediction")[0]))


def tgi(server, text, parameters):
    body = {"inputs": text, "parameters": parameters | {"details": True}}
    reply = server.http.post("/generate", json=body).json()
    if "code" in reply:
        return reply["code"]
    details = reply["details"]
    usage = {"input_tokens": details["input_length"], "output_tokens": details["generated_tokens"]}
    return [reply["generated_text"], usage, None]


@pytest.fixture(scope="module")
def translator(copier):
    with ForkedServer(model=copier, **COPYING) as server:
        yield server


@pytest.mark.parametrize("name", [name for name in DECLARED if name not in ELSEWHERE])
def test_a_declared_parameter_changes_the_reply_alike_on_every_protocol(request, name):
    cases = EFFECTS | OF_A_TRANSLATOR
    assert name in cases, "Add a case that shows what this parameter does."
    server = request.getfixturevalue("server" if name in EFFECTS else "translator")
    value, text, others = cases[name]
    asked = others | {name: value}
    changed = v1(server, text, asked)
    assert changed not in (v1(server, text, others), "invalid_request")
    assert v2(server, text, asked) == changed
    assert v2_grpc(server, text, asked) == changed
    assert tgi(server, text, asked) == (changed if DECLARED[name].on_tgi else "invalid_request")


def test_openapi_describes_each(server):
    schemas = server.http.get("/openapi.json").json()["components"]["schemas"]
    described = {n: p["description"] for n, p in schemas["Parameters"]["properties"].items()}
    assert described == {name: declared.description for name, declared in DECLARED.items()}


@pytest.mark.parametrize("protocol", [v2, v2_grpc])
def test_what_v2_clients_add(server, protocol):
    plain = protocol(server, "hello", {})
    for timeout in (0, 100_000_000):
        added = {"content_type": "str", "priority": 1, "timeout": timeout}
        assert protocol(server, "hello", added) == plain
    assert protocol(server, "hello", {"timeout": 1}) == "deadline_exceeded"
    assert protocol(server, "hello", {"timeout": -1}) == "invalid_request"


def test_a_v2_string_is_read_by_the_declared_type(server):
    kinds = (str, str | None, int, int | None, list[str])
    assert [parse_unless_text("2024", kind) for kind in kinds] == ["2024", "2024", 2024, 2024, 2024]
    assert parse_unless_text('["a"]', list[str] | None) == ["a"]
    assert v2(server, "hello", {"max_new_tokens": "2"}) == v1(
        server, "hello", {"max_new_tokens": 2}
    )
    error_of(v2_post(server, "hello", {"overflow": '"reject"'}), 422, "invalid_request")


def test_genienlps_names_that_do_nothing_here_are_warned_of_once(server):
    body = {"instances": ["hello"], "task": "almond"}
    body |= {"options": {"src_locale": "en", "tgt_locale": "de"}}
    for _ in range(2):
        assert server.http.post("/v1/models/model:predict", json=body).status_code == 200
    for name in ("task", "src_locale", "tgt_locale"):
        assert server.log.count(f"has no use for {name},") == 1
