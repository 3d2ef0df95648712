"""`split: merge`, the chunks that it cuts, and summaries through Hugging Face's client."""

import json

import pytest
from huggingface_hub import InferenceClient

from seqserve.translation.segment.splitter import Splitter
from support.server import ForkedServer, error_of

ARTICLE = "\n\n".join(f"The dog number {n} went to find a movie in france." for n in range(400))


def chunks(text, words):
    def count(part):
        return len(part.split())

    splitter = Splitter(text, "en", count, words, lambda span: count(text[slice(*span)]) - words)
    return [text[start:end] for start, end in splitter.chunks()]


@pytest.mark.parametrize("gap", ["\n\n", "\n", " "])
@pytest.mark.parametrize(
    "quote",
    ['"It is a bad plan," he said.', "“It is bad. It is very bad.”", "She added that it was bad."],
)
def test_a_chunk_never_starts_with_a_quote_whose_speaker_is_before_it(gap, quote):
    speaker = "Sam Hill spoke against the plan on Monday."
    text = gap.join(["The council met in the old town hall.", speaker, quote, "Then it rained."])
    for words in range(16, 24):
        (with_quote,) = [chunk for chunk in chunks(text, words) if quote in chunk]
        assert speaker in with_quote


def test_a_quote_that_names_its_speaker_may_start_a_chunk():
    paragraphs = ["The council met in the old town hall.", '"It is a bad plan," Sam Hill said.']
    assert chunks("\n\n".join(paragraphs), 10) == paragraphs


def test_a_long_text_gets_one_answer_to_its_chunks_answers(server):
    short = {"max_new_tokens": 8, "min_new_tokens": 8}
    (merged,) = server.predict(ARTICLE, split="merge", **short)
    (chunked,) = server.predict(ARTICLE, split="chunks", **short)
    assert len(chunked["segments"]) > 3
    assert "segments" not in merged
    assert merged["answer"] == server.answer(chunked["answer"], split="merge", **short)
    assert merged["usage"]["input_tokens"] > chunked["usage"]["input_tokens"]
    body = {"inputs": ARTICLE, "parameters": {"split": "merge", **short}}
    events = server.http.post("/generate_stream", json=body).text.split("data:")[1:]
    assert "".join(json.loads(event)["token"]["text"] for event in events) == merged["answer"]


def test_it_takes_as_many_rounds_as_it_needs_or_says_why_it_cannot(bart):
    with ForkedServer(model=bart, max_input_tokens=60) as server:
        (merged,) = server.predict(ARTICLE, split="merge", max_new_tokens=3)
        (chunked,) = server.predict(ARTICLE, split="chunks", max_new_tokens=3)
        assert merged["usage"]["output_tokens"] > chunked["usage"]["output_tokens"] + 10
        reply = server.post(ARTICLE[:900], split="merge", min_new_tokens=100, max_new_tokens=100)
        assert "lower max_new_tokens" in error_of(reply, 422, "invalid_request")["error"]
        reply = server.post("translate English to German: hello", split="merge")
        assert "would lose words" in error_of(reply, 422, "invalid_request")["error"]


def test_the_summarization_client_gets_t5s_prefix():
    text = "The council met on Monday to talk about the old bridge. " * 3 + "It will close in May."
    with ForkedServer(model="google-t5/t5-small") as server:
        summary = InferenceClient(server.url).summarization(text).summary_text
        assert summary == server.answer(f"summarize: {text}") != server.answer(text)
