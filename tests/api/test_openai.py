"""OpenAI's routes, through its own client."""

import json
import shutil

import openai
import pytest
from huggingface_hub import InferenceClient

from support import models
from support.server import ForkedServer

TEXT = "find me a movie with chris pratt"
ASKED = {"model": "model", "prompt": TEXT}
CHAT = {"model": "model", "messages": [{"role": "user", "content": TEXT}]}


def client_of(server, prefix=""):
    return openai.OpenAI(base_url=f"{server.url}{prefix}/v1", api_key="none", max_retries=0)


@pytest.fixture(params=["", "/openai"])
def client(server, request):
    return client_of(server, request.param)


def test_completions_are_the_predictions(server, client):
    expected = server.predict(TEXT, "hello", max_new_tokens=5)
    reply = client.completions.create(model="model", prompt=[TEXT, "hello"], max_tokens=5)
    assert [(c.text, c.finish_reason) for c in reply.choices] == [
        (one["answer"], one["finish_reason"]) for one in expected
    ]
    assert reply.usage.prompt_tokens == sum(one["usage"]["input_tokens"] for one in expected)
    assert reply.usage.completion_tokens == sum(one["usage"]["output_tokens"] for one in expected)


def test_streams_join_to_the_whole(server, client):
    whole = client.chat.completions.create(**CHAT, temperature=0)
    assert whole.choices[0].message.content == server.answer(TEXT)
    with client.chat.completions.stream(**CHAT, stream_options={"include_usage": True}) as stream:
        joined = stream.until_done().current_completion_snapshot
    assert joined.choices[0].message.content == server.answer(TEXT)
    assert joined.choices[0].message.role == "assistant"
    assert joined.usage == whole.usage
    chunks = list(client.completions.create(**ASKED, stream=True))
    assert "".join(chunk.choices[0].text for chunk in chunks) == server.answer(TEXT)
    assert [bool(chunk.choices[0].finish_reason) for chunk in chunks].count(True) == 1


def test_models_are_listed_and_retrieved(client):
    assert [one.id for one in client.models.list()] == ["model"]
    assert client.models.retrieve("model").owned_by == "seqserve"
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("other")


def test_options_that_ask_for_nothing_and_a_replayed_message(client):
    idle = {"tools": [], "tool_choice": "none", "store": False, "metadata": {"run": "7"}}
    (choice,) = client.chat.completions.create(**CHAT, **idle).choices
    messages = [*CHAT["messages"], choice.message.model_dump(), {"role": "user", "content": "who"}]
    assert client.chat.completions.create(model="model", messages=messages).choices
    for refused in (
        {"store": True},
        {"tools": [{"type": "function"}]},
        {"tool_choice": "required"},
    ):
        with pytest.raises(openai.UnprocessableEntityError, match=next(iter(refused))):
            client.chat.completions.create(**CHAT, **refused)


def test_hugging_faces_client(server):
    client, messages = InferenceClient(server.url), CHAT["messages"]
    assert client.chat_completion(messages).choices[0].message.content == server.answer(TEXT)
    form = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"enum": ["x", "y"]}}}
    (choice,) = client.chat_completion(messages, response_format=form).choices
    assert json.loads(choice.message.content) in ("x", "y")
    for inputs in (TEXT, [TEXT]):
        reply = server.http.post("/", json={"inputs": inputs, "options": {"wait_for_model": True}})
        assert reply.json()[0]["generated_text"] == server.answer(TEXT)


def test_a_stop_string_is_left_out(server, client):
    asked = ASKED | {"temperature": 1.5, "seed": 3}
    whole = client.completions.create(**asked).choices[0].text
    assert len(whole) > 4
    for start in range(1, len(whole) - 3, 4):
        expected = whole[: whole.index(stop := whole[start : start + 3])]
        (choice,) = client.completions.create(**asked, stop=stop).choices
        assert (choice.text, choice.finish_reason) == (expected, "stop")
        chunks = client.completions.create(**asked, stop=[stop], stream=True)
        assert "".join(chunk.choices[0].text for chunk in chunks) == expected


def test_n_and_seed(client):
    asked = ASKED | {"n": 3, "seed": 1, "temperature": 2}
    texts = [choice.text for choice in client.completions.create(**asked).choices]
    streamed = [""] * 3
    for chunk in client.completions.create(**asked, stream=True):
        streamed[chunk.choices[0].index] += chunk.choices[0].text
    assert streamed == texts
    assert len(set(texts)) == 3


def test_logprobs(server, client):
    (expected,) = server.predict(TEXT)
    found = client.completions.create(**ASKED, logprobs=2).choices[0].logprobs
    assert sum(found.token_logprobs) == pytest.approx(expected["logprob"], abs=1e-4)
    assert "".join(found.tokens) == expected["answer"]
    reply = client.chat.completions.create(**CHAT, logprobs=True, top_logprobs=2)
    tokens = reply.choices[0].logprobs.content
    assert [token.logprob for token in tokens] == found.token_logprobs
    assert len(tokens[0].top_logprobs) == 2


def test_response_format_and_own_parameters(server, client):
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    form = {"name": "verdict", "schema": schema | {"additionalProperties": False}}
    reply = client.chat.completions.create(
        **CHAT, max_tokens=60, response_format={"type": "json_schema", "json_schema": form}
    )
    assert json.loads(reply.choices[0].message.content).keys() == {"ok"}
    for own in ({"choices": ["yes", "no"]}, {"num_beams": 3}):
        reply = client.completions.create(**ASKED, extra_body={"parameters": own})
        assert reply.choices[0].text == server.answer(TEXT, **own)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("change", "status", "code", "word"),
    [
        ({"prompt": "word " * 2000}, 422, "input_too_long", "1024"),
        ({"model": "gpt-4"}, 404, "not_found", "model"),
        ({"presence_penalty": 1}, 422, "invalid_request", "presence_penalty"),
        ({"max_tokens": 10**6}, 422, "invalid_request", "tokens"),
        ({"n": 1000}, 422, "invalid_request", "limit"),
    ],
)
def test_errors(server, change, status, code, word, stream):
    with pytest.raises(openai.APIStatusError) as caught:
        client_of(server).completions.create(**ASKED | change, stream=stream)
    assert (caught.value.status_code, caught.value.code) == (status, code)
    assert word in caught.value.body["message"]


def test_models(server):
    assert [model.id for model in client_of(server, "/openai").models.list()] == ["model"]


def test_several_messages(server, bart, tmp_path):
    messages = [{"role": "system", "content": "hello"}, {"role": "user", "content": TEXT}]

    def said(running):
        reply = client_of(running).chat.completions.create(model="model", messages=messages)
        return reply.choices[0].message.content, reply.usage.prompt_tokens

    def expected(text, **parameters):
        (one,) = server.predict(text, **parameters)
        return one["answer"], one["usage"]["input_tokens"]

    assert said(server) == expected(f"hello\n{TEXT}")
    shutil.copytree(bart, tmp_path / "chat")
    template = "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}"
    (tmp_path / "chat/chat_template.jinja").write_text(template)
    with ForkedServer(model=tmp_path / "chat") as own:
        assert said(own) == expected(f"system: hello</s>user: {TEXT}", special_tokens=True)
        assert said(own)[1] == len(
            models.load(tmp_path / "chat")[1].apply_chat_template(messages).input_ids
        )
        lone = client_of(own).chat.completions.create(**CHAT).choices[0].message.content
        assert lone == expected(f"user: {TEXT}", special_tokens=True)[0]
        messages[0]["content"] = "</s>"
        with pytest.raises(openai.APIStatusError, match="control token"):
            said(own)
