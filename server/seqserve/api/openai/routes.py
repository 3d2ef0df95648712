"""OpenAI's completions and chat completions, also under /openai as in KServe's own runtime."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from seqserve.api.http.responses import Events, json_response, server_sent_event
from seqserve.api.http.route import (
    EVENTS,
    EXAMPLE_TEXT,
    JSON,
    OF_A_BODY,
    Protocol,
    Routes,
    model_name,
)
from seqserve.api.openai.shapes import (
    ChatBody,
    CompletionBody,
    OpenAiError,
    card,
    cards,
    error_body,
)
from seqserve.front.models.entry import Entry
from seqserve.front.service import Service
from seqserve.front.streaming import Streamed
from seqserve.request import schema
from seqserve.request.context import current_request_id
from seqserve.request.errors import invalid
from seqserve.request.shape import validate
from seqserve.text.chat import joined

routes = Routes(Protocol(OpenAiError, error_body))
_ANY_MODEL = (None, "dummy", "tgi")  # what Hugging Face's clients send to a server of one model
_GIVES = {JSON: dict[str, Any], EVENTS: Any}
_COMPLETION = (_GIVES, (*OF_A_BODY, 404), CompletionBody, {"prompt": EXAMPLE_TEXT})
_CHAT = (
    _GIVES,
    (*OF_A_BODY, 404),
    ChatBody,
    {"messages": [{"role": "user", "content": EXAMPLE_TEXT}]},
)


@routes.add("POST /v1/completions", "OpenAI's completions", *_COMPLETION)
@routes.add("POST /openai/v1/completions", "OpenAI's completions", *_COMPLETION)
async def completions(service: Service, request: Request) -> Response:
    body = validate(CompletionBody, schema.parse_json(await request.body()))
    prompts = [body.prompt] if isinstance(body.prompt, str) else body.prompt
    entry, asked = _choose(service, request, body.model), body.asked(None, body.logprobs)
    return await _Completion(service, entry, body, prompts, asked).respond()


@routes.add("POST /v1/chat/completions", "OpenAI's chat completions", *_CHAT)
@routes.add("POST /openai/v1/chat/completions", "OpenAI's chat completions", *_CHAT)
async def chat(service: Service, request: Request) -> Response:
    body = validate(ChatBody, schema.parse_json(await request.body()))
    entry = _choose(service, request, body.model)
    model = await service.loaded_model(entry.name)
    messages = [{"role": message.role, "content": message.text} for message in body.messages]
    controls = model.planner.tokenizer.controls.values()
    prompt, has_controls = joined(messages, model.facts.tokenizer, controls)
    asked = body.asked(body.max_completion_tokens, body.top_logprobs)
    asked |= {"special_tokens": True} if has_controls else {}
    return await _Completion(service, entry, body, [prompt], asked).respond()


@routes.add("GET /openai/v1/models", "The models and their adapters", {JSON: dict[str, Any]})
async def models(service: Service, request: Request) -> Response:
    return json_response(cards(list(names(service))))


@routes.add("GET /openai/v1/models/{name}", "One of those", {JSON: dict[str, Any]}, (404,))
async def model(service: Service, request: Request) -> Response:
    if (name := request.path_params["name"]) not in names(service):
        service.models.find(name)
    return json_response(card(name))


def names(service: Service) -> dict[str, str]:
    """What `model` may be, each with the name of the model that answers to it."""
    entries = service.models.entries
    found = {name: name for name in entries}
    for entry in entries.values():
        found |= {name: entry.name for name in entry.settings.adapters if name not in found}
    return found


def _choose(service: Service, request: Request, asked: str | None) -> Entry:
    """By its name, an adapter's, or the hub id or folder that the operator gave it."""
    models = service.models
    usual = models.find(model_name(request))
    if asked in models.entries and asked not in usual.settings.adapters:
        return models.find(asked)
    for entry in (usual, *models.entries.values()):
        own = entry.settings
        if asked in (*_ANY_MODEL, *own.adapters, own.model, own.generator):
            return entry
    return models.find(asked)


@dataclass
class _Choice:
    index: int
    result: Streamed | None = None
    chars: int = 0  # that have been sent
    tokens: int = 0
    has_ended: bool = False


class _Completion:
    def __init__(
        self,
        service: Service,
        entry: Entry,
        body: ChatBody | CompletionBody,
        prompts: list[str],
        asked: dict[str, Any],
    ) -> None:
        settings, samples = entry.settings, body.n or 1
        if body.model in settings.adapters:
            asked["adapter"] = body.model
        if samples > settings.max_return_sequences:
            raise invalid("n", f"is {samples}; the limit is {settings.max_return_sequences}")
        schema.check_count(len(prompts) * samples, service.max_instances(entry.name))
        seed = asked.get("seed", secrets.randbits(62))
        self._requests = [
            schema.Request(
                [prompt],
                asked | {"seed": (seed + n) % 2**64},
                how_to_truncate="truncate it",
                model=entry.name,
            )
            for prompt in prompts
            for n in range(samples)
        ]
        self._service, self._asked, self._samples = service, body, samples
        self._choices = [_Choice(index) for index in range(len(self._requests))]
        self._is_chat = isinstance(body, ChatBody)
        self._head = {"id": f"cmpl-{current_request_id()}", "created": int(time.time())}
        self._head["model"] = body.model or entry.name

    async def respond(self) -> Response:
        if self._asked.stream:
            return Events(self._events())
        async for _ in self._updates():
            pass
        choices = [self._news(choice, "message") for choice in self._choices]
        return json_response(self._reply(choices, "") | {"usage": self._usage()})

    async def _events(self) -> AsyncIterator[bytes]:
        async for choice in self._updates():
            if choice.result and choice.result.tokens and not choice.has_ended:
                yield server_sent_event(self._reply([self._news(choice, "delta")], ".chunk"))
        if self._asked.stream_options and self._asked.stream_options.include_usage:
            yield server_sent_event(self._reply([], ".chunk") | {"usage": self._usage()})
        yield b"data: [DONE]\n\n"

    async def _updates(self) -> AsyncIterator[_Choice]:
        updates: asyncio.Queue[_Choice | None] = asyncio.Queue()

        async def run(choice: _Choice, request: schema.Request) -> None:
            def tell(result: Streamed) -> None:
                choice.result = result
                updates.put_nowait(choice)

            await self._service.stream(request, tell)

        runs = [
            asyncio.create_task(run(*p)) for p in zip(self._choices, self._requests, strict=True)
        ]
        ended = asyncio.gather(*runs)
        ended.add_done_callback(lambda _: updates.put_nowait(None))
        try:
            while choice := await updates.get():
                yield choice
            await ended
        finally:
            for one in runs:
                one.cancel()

    def _news(self, choice: _Choice, key: str) -> dict[str, Any]:
        """What has not been sent. Unlike TGI's, a stop string is no part of the text."""
        result, stops = choice.result, self._asked.stops
        assert result is not None
        text, reason = result.answer, result.finish_reason
        if reason == "stop_sequence":
            text = text[: len(text) - max((len(s) for s in stops if text.endswith(s)), default=0)]
        elif not reason:
            starts = (n for s in stops for n in range(1, len(s) + 1) if text.endswith(s[:n]))
            text = text[: len(text) - max(starts, default=0)]
        new, logprobs = text[choice.chars :], self._logprobs(result, choice.tokens)
        role = {} if choice.tokens else {"role": "assistant"}  # a client joins a stream's deltas
        choice.chars, choice.tokens, choice.has_ended = len(text), len(result.tokens), bool(reason)
        own: dict[str, Any] = {key: role | {"content": new}} if self._is_chat else {"text": new}
        ending = reason and ("length" if reason == "length" else "stop")
        own |= {"warnings": result.warnings} if result.warnings else {}
        return {"index": choice.index, **own, "logprobs": logprobs, "finish_reason": ending}

    def _logprobs(self, result: Streamed, first: int) -> dict[str, Any] | None:
        if self._asked.logprobs is None or self._asked.logprobs is False:
            return None
        pairs = list(zip(result.tokens, result.tops, strict=False))[first:]
        if self._is_chat:
            return {
                "content": [
                    _token(one.text, one.logprob)
                    | {"top_logprobs": [_token(t["text"], t["logprob"]) for t in top]}
                    for one, top in pairs
                ]
            }
        before = [len(one.text) for one in result.tokens]
        return {
            "tokens": [one.text for one, _ in pairs],
            "token_logprobs": [one.logprob for one, _ in pairs],
            "top_logprobs": [{t["text"]: t["logprob"] for t in reversed(top)} for _, top in pairs],
            "text_offset": [sum(before[:n]) for n in range(first, first + len(pairs))],
        }

    def _reply(self, choices: list[dict[str, Any]], suffix: str) -> dict[str, Any]:
        kind = f"chat.completion{suffix}" if self._is_chat else "text_completion"
        return self._head | {"object": kind, "choices": choices}

    def _usage(self) -> dict[str, int]:
        results = [choice.result for choice in self._choices if choice.result]
        read = sum(result.input_tokens for result in results[:: self._samples])
        written = sum(result.output_tokens for result in results)
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _token(text: str, logprob: float) -> dict[str, Any]:
    return {"token": text, "logprob": logprob, "bytes": list(text.encode())}
