"""Answers a TGI request to generate, either whole or as a stream with an event for each token.

Both use `Service.stream`, because TGI's details list every token even when nothing is streamed.
"""

from collections.abc import AsyncGenerator
from dataclasses import replace
from functools import partial
from typing import cast

from seqserve.api.http.responses import StreamingTask, server_sent_event
from seqserve.api.sampling import parameters_per_sample
from seqserve.api.tgi.shapes import (
    Details,
    Generated,
    Sample,
    StreamDetails,
    StreamEvent,
    TgiBody,
    extra_keys,
)
from seqserve.concurrency import gather_or_cancel
from seqserve.front.service import Service
from seqserve.front.streaming import StreamedAnswer
from seqserve.request.errors import invalid
from seqserve.request.replies import TopToken
from seqserve.text.stream_text import Token


class TgiGeneration:
    """One request to generate, for the model with this name. Raises RequestError for a bad body."""

    def __init__(self, service: Service, body: TgiBody, model: str | None) -> None:
        self._service = service
        self._request = body.to_request(model)
        self._parameters = body.parameters_or_defaults()
        self._sample_count = self._parameters.best_of or 1
        self._answer_prefix = body.inputs if self._parameters.return_full_text else ""

    async def reply(self) -> Generated:
        """Generate, and return the whole answer. Raises RequestError."""
        best, *runners_up = await self._generate_samples()
        reply = Generated(generated_text=self._generated_text(best))
        if self._parameters.details:
            details = cast(Details, {**_stream_details(best), "prefill": [], "tokens": best.tokens})
            if self._parameters.top_n_tokens:
                details["top_tokens"] = [_as_tokens(top_tokens) for top_tokens in best.tops]
            if runners_up:
                details["best_of_sequences"] = [self._runner_up(result) for result in runners_up]
            reply["details"] = details
        reply.update(extra_keys(vars(best)))
        return reply

    async def events(self) -> AsyncGenerator[bytes, None]:
        """Generate, and yield the events of the tokens as they come. Raises RequestError."""
        if self._sample_count > 1:
            raise invalid("parameters.best_of", "cannot be over 1 in a stream")
        sent_tokens = 0
        run = partial(self._service.stream_tokens, self._request)
        with StreamingTask[StreamedAnswer, StreamedAnswer](run) as task:
            async for result in task:
                new_indices = range(sent_tokens, len(result.tokens))
                if new_indices:
                    sent_tokens = len(result.tokens)
                    yield b"".join(self._token_event(result, index) for index in new_indices)

    async def _generate_samples(self) -> list[StreamedAnswer]:
        """Return the `best_of` samples, with the highest mean log probability first."""
        service, request, count = self._service, self._request, self._sample_count
        if count == 1:
            return [await service.stream_tokens(request)]
        limit = service.models.find(request.model).settings.max_return_sequences
        if count > limit:
            raise invalid("parameters.best_of", f"is {count}; the limit is {limit}")
        if not request.parameters.get("do_sample"):
            raise invalid("parameters.best_of", "cannot be over 1 without do_sample")
        samples = await gather_or_cancel(
            service.stream_tokens(replace(request, parameters=parameters))
            for parameters in parameters_per_sample(request.parameters, count)
        )
        return sorted(samples, key=_mean_logprob, reverse=True)

    def _token_event(self, result: StreamedAnswer, index: int) -> bytes:
        event = StreamEvent(
            index=index + 1, token=result.tokens[index], generated_text=None, details=None
        )
        if self._parameters.top_n_tokens:
            event["top_tokens"] = _as_tokens(result.tops[index])
        if result.finish_reason and index == len(result.tokens) - 1:
            event["generated_text"] = self._generated_text(result)
            if self._parameters.details:
                event["details"] = _stream_details(result)
            event.update(extra_keys(vars(result)))
        return server_sent_event(event)

    def _runner_up(self, result: StreamedAnswer) -> Sample:
        sample = Sample(
            finish_reason=_stream_details(result)["finish_reason"],
            generated_tokens=result.output_tokens,
            seed=result.seed,
            prefill=[],
            tokens=result.tokens,
            generated_text=self._generated_text(result),
        )
        if self._parameters.top_n_tokens:
            sample["top_tokens"] = [_as_tokens(top_tokens) for top_tokens in result.tops]
        return sample

    def _generated_text(self, result: StreamedAnswer) -> str:
        return self._answer_prefix + result.answer


def _mean_logprob(result: StreamedAnswer) -> float:
    return sum(token.logprob for token in result.tokens) / len(result.tokens)


def _stream_details(result: StreamedAnswer) -> StreamDetails:
    assert result.finish_reason is not None
    details = StreamDetails(
        finish_reason="eos_token" if result.finish_reason == "stop" else result.finish_reason,
        generated_tokens=result.output_tokens,
        input_length=result.input_tokens,
        seed=result.seed,
        entities=result.entities,
    )
    if result.probability is not None:
        details["probability"] = result.probability
    return details


def _as_tokens(top_tokens: list[TopToken]) -> list[Token]:
    """Return the likeliest tokens of one step, in the shape that TGI gives every token."""
    return [
        Token(id=top["id"], logprob=top["logprob"], special=False, text=top["text"])
        for top in top_tokens
    ]
