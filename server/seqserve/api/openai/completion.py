"""Runs one OpenAI completion or chat completion, and writes its reply, whole or as a stream.

A completion has `n` choices for each prompt, and each choice is a request of its own to the
Service. They run at the same time, and a stream interleaves their chunks.
"""

import time
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from typing import Any

from starlette.responses import Response

from seqserve.api.http.responses import (
    EventStreamResponse,
    StreamingTask,
    json_response,
    server_sent_event,
)
from seqserve.api.openai.shapes import ChatBody, CompletionBody
from seqserve.api.sampling import parameters_per_sample
from seqserve.concurrency import gather_or_cancel
from seqserve.front.models.entry import Entry
from seqserve.front.service import Service
from seqserve.front.streaming import StreamedAnswer
from seqserve.request.context import current_request_id
from seqserve.request.errors import invalid
from seqserve.request.schema import Request, check_count

_END_OF_STREAM = b"data: [DONE]\n\n"


@dataclass
class _ChoiceState:
    """One choice: its request, its result so far, and how much of that has been sent."""

    index: int
    request: Request
    result: StreamedAnswer | None = None
    sent_chars: int = 0
    sent_tokens: int = 0
    has_sent_end: bool = False


class Completion:
    """One completion, on the model of `entry`. Raises RequestError if it has too many choices."""

    def __init__(
        self,
        service: Service,
        entry: Entry,
        body: ChatBody | CompletionBody,
        prompts: list[str],
        parameters: dict[str, Any],
    ) -> None:
        sample_count = body.n or 1
        limit = entry.settings.max_return_sequences
        if sample_count > limit:
            raise invalid("n", f"is {sample_count}; the limit is {limit}")
        check_count(len(prompts) * sample_count, service.max_instances(entry.name))
        if body.model in entry.settings.adapters:
            parameters = parameters | {"adapter": body.model}
        samples = parameters_per_sample(parameters, sample_count)
        requests = [
            Request([prompt], dict(sample), how_to_truncate="truncate it", model=entry.name)
            for prompt in prompts
            for sample in samples
        ]
        self._service = service
        self._body = body
        self._sample_count = sample_count
        self._choices = [_ChoiceState(index, request) for index, request in enumerate(requests)]
        self._is_chat = isinstance(body, ChatBody)
        self._common_keys = {  # every chunk of a stream repeats these
            "id": f"cmpl-{current_request_id()}",
            "created": int(time.time()),
            "model": body.model or entry.name,
        }

    async def respond(self) -> Response:
        """Return the whole reply, or a stream if the body asks for one. Raises RequestError."""
        if self._body.stream:
            return EventStreamResponse(self._events())
        await self._generate(on_progress=lambda _: None)
        choices = [self._take_unsent(choice) for choice in self._choices]
        return json_response(self._envelope(choices) | {"usage": self._usage()})

    async def _events(self) -> AsyncGenerator[bytes, None]:
        with StreamingTask[_ChoiceState, None](self._generate) as task:
            async for choice in task:
                if choice.result and choice.result.tokens and not choice.has_sent_end:
                    yield server_sent_event(self._envelope([self._take_unsent(choice)]))
        if self._body.stream_options and self._body.stream_options.include_usage:
            yield server_sent_event(self._envelope([]) | {"usage": self._usage()})
        yield _END_OF_STREAM

    async def _generate(self, on_progress: Callable[[_ChoiceState], None]) -> None:
        """Generate all the choices, and call `on_progress` with a choice whenever it grows."""

        async def generate_choice(choice: _ChoiceState) -> None:
            def on_result(result: StreamedAnswer) -> None:
                choice.result = result
                on_progress(choice)

            await self._service.stream_tokens(choice.request, on_result)

        await gather_or_cancel(generate_choice(choice) for choice in self._choices)

    def _envelope(self, choices: list[dict[str, Any]]) -> dict[str, Any]:
        """Return a reply, or a chunk of a stream, that has these choices."""
        if not self._is_chat:
            object_type = "text_completion"
        elif self._body.stream:
            object_type = "chat.completion.chunk"
        else:
            object_type = "chat.completion"
        return {**self._common_keys, "object": object_type, "choices": choices}

    def _take_unsent(self, choice: _ChoiceState) -> dict[str, Any]:
        """Return the part of a choice that has not been sent, and mark it as sent."""
        result = choice.result
        assert result is not None
        text = _text_without_stop(result, self._body.stop_strings)
        new_text = text[choice.sent_chars :]

        reply: dict[str, Any] = {"index": choice.index}
        if self._is_chat:
            # Only the first delta has the role, because a client concatenates a stream's deltas.
            role = {} if choice.sent_tokens else {"role": "assistant"}
            reply["delta" if self._body.stream else "message"] = {**role, "content": new_text}
        else:
            reply["text"] = new_text
        if result.warnings:
            reply["warnings"] = result.warnings
        if result.redacted and result.finish_reason:
            reply["redacted"] = result.redacted
        reply["logprobs"] = self._logprobs(result, start=choice.sent_tokens)
        reply["finish_reason"] = _finish_reason(result)

        choice.sent_chars = len(text)
        choice.sent_tokens = len(result.tokens)
        choice.has_sent_end = result.finish_reason is not None
        return reply

    def _logprobs(self, result: StreamedAnswer, start: int) -> dict[str, Any] | None:
        """Return the log probabilities of the tokens from index `start`, if they were asked for."""
        # A completion's `logprobs` is a number, and 0 asks for those of the chosen tokens alone.
        if self._body.logprobs is None or self._body.logprobs is False:
            return None
        if self._is_chat:
            return _chat_logprobs(result, start)
        return _completion_logprobs(result, start)

    def _usage(self) -> dict[str, int]:
        results = [choice.result for choice in self._choices if choice.result]
        # A prompt counts once, however many samples it has.
        prompt_tokens = sum(result.input_tokens for result in results[:: self._sample_count])
        completion_tokens = sum(result.output_tokens for result in results)
        return {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": completion_tokens,
            "total_tokens": prompt_tokens + completion_tokens,
        }


def _text_without_stop(result: StreamedAnswer, stop_strings: list[str]) -> str:
    """Return the answer so far, less a stop string, which OpenAI's API leaves out and TGI's keeps.

    While the answer still grows, an ending that could become a stop string is held back too.
    """
    text = result.answer
    if result.finish_reason == "stop_sequence":
        endings = stop_strings
    elif result.finish_reason is None:
        endings = [stop[:length] for stop in stop_strings for length in range(1, len(stop) + 1)]
    else:
        return text
    longest = max((ending for ending in endings if text.endswith(ending)), key=len, default="")
    return text.removesuffix(longest)


def _finish_reason(result: StreamedAnswer) -> str | None:
    if result.finish_reason is None:
        return None
    return "length" if result.finish_reason == "length" else "stop"


def _chat_logprobs(result: StreamedAnswer, start: int) -> dict[str, Any]:
    content = []
    for token, top_tokens in zip(result.tokens[start:], result.tops[start:], strict=True):
        alternatives = [_chat_token(top["text"], top["logprob"]) for top in top_tokens]
        content.append(_chat_token(token.text, token.logprob) | {"top_logprobs": alternatives})
    return {"content": content}


def _chat_token(text: str, logprob: float) -> dict[str, Any]:
    return {"token": text, "logprob": logprob, "bytes": list(text.encode())}


def _completion_logprobs(result: StreamedAnswer, start: int) -> dict[str, Any]:
    tokens = result.tokens[start:]
    lengths = [len(token.text) for token in result.tokens]
    return {
        "tokens": [token.text for token in tokens],
        "token_logprobs": [token.logprob for token in tokens],
        # Reversed, so that the likelier of two tokens with the same text is the one that is kept.
        "top_logprobs": [
            {top["text"]: top["logprob"] for top in reversed(top_tokens)}
            for top_tokens in result.tops[start:]
        ],
        "text_offset": [sum(lengths[:index]) for index in range(start, len(lengths))],
    }
