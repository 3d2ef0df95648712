"""Ends an output at the first of a request's `stop` strings."""

import asyncio
from collections.abc import Callable
from typing import Any

from seqserve.contract.generation import NewToken, Output
from seqserve.text.detokenizer import Detokenizer
from seqserve.text.stream_text import StreamText

OnTokens = Callable[[list[NewToken]], None]


def cut(output: Output, detokenizer: Detokenizer) -> tuple[str, Output]:
    """Its answer, and as much of it as went into that."""
    text, answer = StreamText(detokenizer), ""
    for count, token in enumerate(output.tokens if detokenizer.stop else (), 1):
        answer += "".join(one.text for one in text.add(token, 0, count == len(output.tokens)))
        if text.has_stopped:
            return answer, Output.of(output.steps()[:count], "stop")
    return detokenizer.answer(output.tokens), output


def until_stop(
    submit: Callable[[OnTokens], asyncio.Future[Any]],
    detokenizer: Detokenizer,
    tell: OnTokens | None,
) -> asyncio.Future[Any]:
    """For a streamed job, which is given up as soon as its answer is whole."""
    text = StreamText(detokenizer)
    so_far: list[NewToken] = []

    def take(tokens: list[NewToken]) -> None:
        for token in () if result.done() else tokens:
            so_far.append(token)
            text.add(token.id, token.logprob, False)
            if text.has_stopped:
                return result.set_result([Output.of(so_far, "stop")])
        return tell(tokens) if tell and not result.done() else None

    def end(_: object) -> None:
        if not result.done() and not job.cancelled():
            error = job.exception()
            result.set_exception(error) if error else result.set_result(job.result())

    result = asyncio.get_running_loop().create_future()
    job = submit(take)
    job.add_done_callback(end)
    result.add_done_callback(lambda _: job.cancel())
    return result
