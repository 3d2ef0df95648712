"""Hugging Face's task clients and LangChain, against the URL that TGI's clients use."""

import pytest
from huggingface_hub import InferenceClient

from support import models
from support.server import ForkedServer, error_of

TEXT = "nina simone and chris pratt in lisbon hello hello"


def test_each_task_with_its_defaults(server):
    client, answer = InferenceClient(server.url), server.answer(TEXT)
    assert client.text_generation(TEXT) == answer != ""
    assert client.translation(TEXT).translation_text == answer
    assert client.summarization(TEXT).summary_text == answer
    found = [(one.entity_group, one.word, one.start) for one in client.token_classification(TEXT)]
    assert found == [("PER", "nina simone", 0), ("PER", "chris pratt", 16), ("LOC", "lisbon", 31)]
    assert [one.entity_group for one in client.token_classification("hello")] == ["O"]


def test_their_parameters(server):
    client, long = InferenceClient(server.url), "word " * 2000 + "lisbon"
    found = client.summarization(
        long, truncation="longest_first", generate_parameters={"num_beams": 3}
    )
    assert found.summary_text == server.answer(long, overflow="truncate", num_beams=3)
    assert client.token_classification("hello", aggregation_strategy="simple") == []
    assert [
        one.word for one in client.token_classification(f"{long} nina", ignore_labels=["PER"])
    ] == ["lisbon"]
    reply = server.http.post("/", json={"inputs": [TEXT, "hello"], "parameters": {"max_length": 4}})
    assert [one["translation_text"] for one in reply.json()] == [
        server.answer(t, max_new_tokens=3) for t in (TEXT, "hello")
    ]
    error_of(server.http.post("/", json={"inputs": []}), 422, "invalid_request")


def test_a_summary_has_the_models_beams_and_text_generation_one(tmp_path):
    with ForkedServer(model=models.bart(tmp_path, num_beams=4)) as server:
        client = InferenceClient(server.url)
        assert client.summarization(TEXT).summary_text == server.answer(TEXT)
        assert (
            client.text_generation(TEXT) == server.answer(TEXT, num_beams=1) != server.answer(TEXT)
        )
        with pytest.raises(Exception, match="no annotator"):
            client.token_classification(TEXT, aggregation_strategy="simple")


def test_langchain(server):
    from langchain_huggingface import HuggingFaceEndpoint  # slow, so only one worker imports it

    model = HuggingFaceEndpoint(endpoint_url=server.url)
    assert (expected := server.answer("hello", max_new_tokens=512))
    assert model.invoke("hello") == expected
    assert "".join(model.stream("hello")) == expected
