"""The length gate, over HTTP."""

from support import models
from support.server import error_of, together
from support.shared_server import shared_model

QUESTION = "find me a movie with chris pratt ?"


def words(count):
    return " ".join(["word"] * count)


def test_the_incident(server):
    reply = server.post({"context": words(1451), "question": QUESTION})

    body = error_of(reply, 422, "input_too_long")
    parts = {"context": 1451, "question": 8, "entities": 0, "added": 2}
    assert body["details"] == [{"instance": 0, "tokens": 1461, "limit": 1024, "parts": parts}]
    assert body["error"].startswith("Instance 0 is 1461 tokens; the limit is 1024. Its context")
    assert server.post("hello").status_code == 200
    assert server.restarts() == 0


def test_the_limit_passes_and_one_more_does_not(server):
    for tokens in (1023, 1024):
        assert server.predict(words(tokens - 2))[0]["usage"]["input_tokens"] == tokens
    assert error_of(server.post(words(1023)), 422, "input_too_long")["details"][0]["tokens"] == 1025


def test_limits_count_tokens_not_words(server):
    assert error_of(server.post("汉" * 2000), 422, "input_too_long")["details"][0]["tokens"] == 6002


def test_too_many_characters(server):
    (detail,) = error_of(server.post("a" * 100_001), 422, "input_too_long")["details"]
    assert (detail["characters"], detail["limit"]) == (100_001, 100_000)


def test_truncation_drops_the_start_of_the_context(server):
    recent = words(1014)
    instance = {"context": "hello " * 300 + recent, "question": QUESTION}

    (cut,) = server.predict(instance, overflow="truncate")

    assert cut["truncated"] == {"context": 300}
    (same,) = server.predict({"context": recent, "question": QUESTION})
    assert (cut["answer"], cut["usage"]) == (same["answer"], same["usage"])
    assert "truncated" not in same


def test_every_bad_instance_is_listed(server):
    body = error_of(server.post("hello", words(2000), "", words(1500)), 422, "input_too_long")
    assert [detail["instance"] for detail in body["details"]] == [1, 2, 3]


def test_one_bad_instance_among_fifteen_good(server):
    texts = [words(count) for count in range(1, 16)]

    predictions = server.predict(*texts[:7], words(2000), *texts[7:], on_error="partial")

    bad = predictions.pop(7)
    assert set(bad) == {"error", "code", "details"}
    assert (bad["code"], bad["details"][0]["instance"]) == ("input_too_long", 7)
    assert [p["answer"] for p in predictions] == [server.answer(text) for text in texts]


def test_no_setting_leaks_between_requests(server):
    ways = ["truncate", "reject"] * 12
    replies = together(lambda way: server.post(words(1100), overflow=way, max_new_tokens=1), ways)
    assert [reply.status_code for reply in replies] == [200, 422] * 12


def test_a_token_outside_the_table_is_text_unless_asked_for(server):
    assert server.predict("hello <mask>")[0]["usage"]["input_tokens"] > 4
    body = error_of(server.post("hello <mask>", special_tokens=True), 422, "invalid_request")
    assert body["details"] == [{"instance": 0, "field": "text"}]


marked = shared_model(
    "t5-with-markup",
    model=models.t5,
    prompt="translate english to german : {text}",
    translator="false",
    max_input_tokens=40,
    annotator="ner",
    annotator_model=models.tagger,
    entity_markup="append",
    entity_start="[",
    entity_end="]",
)


def test_parts_show_what_the_server_added(marked):
    overhead = marked.predict("chris pratt")[0]["usage"]["input_tokens"]
    fits = f"chris pratt {words(40 - overhead)}"
    assert marked.predict(fits)[0]["usage"]["input_tokens"] == 40

    (detail,) = error_of(marked.post(f"{fits} word"), 422, "input_too_long")["details"]

    assert detail["tokens"] == 41
    assert detail["parts"] == {"text": 43 - overhead, "entities": overhead - 8, "added": 6}


def test_markup_is_dropped_before_text_and_entities_are_still_reported(marked):
    (prediction,) = marked.predict(f"chris pratt {words(30)}", overflow="truncate")
    assert list(prediction["truncated"]) == ["entities"]
    assert [entity["text"] for entity in prediction["entities"]] == ["chris pratt"]


def test_text_that_is_too_long_is_never_annotated(marked):
    before = marked.metric("stage_seconds_count", stage="annotate")
    error_of(marked.post(words(50)), 422, "input_too_long")
    assert marked.metric("stage_seconds_count", stage="annotate") == before


def test_end_token_in_a_text_is_text_for_t5(marked):
    def tokens(**parameters):
        return marked.predict("hello </s>", **parameters)[0]["usage"]["input_tokens"]

    assert tokens(special_tokens=True) == 8
    assert tokens() > 8
