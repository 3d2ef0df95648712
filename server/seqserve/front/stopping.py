"""Ends an output at the first of a request's `stop` strings.

Workers see only tokens, and a stop string may end in the middle of one. So the front spells the
tokens as they come, and gives the job up once its answer is complete.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from seqserve.contract.generation import NewToken, Output
from seqserve.port.segment import Answer
from seqserve.text.detokenizer import Detokenizer
from seqserve.text.stream_text import StreamText

OnTokens = Callable[[list[NewToken]], Any]


def answer_until_stop(output: Output, detokenizer: Detokenizer) -> Answer:
    """Return an output's answer up to any stop string, with only the tokens that went into it."""
    if detokenizer.stop:
        stream, text = StreamText(detokenizer), ""
        for count, token_id in enumerate(output.tokens, 1):
            is_last = count == len(output.tokens)
            text += "".join(token.text for token in stream.add(token_id, 0, is_last))
            if stream.has_stopped:
                return Answer(text, Output.from_new_tokens(output.as_new_tokens()[:count], "stop"))
    return Answer(detokenizer.answer(output.tokens), output)


def submit_until_stop(
    submit: Callable[[OnTokens], asyncio.Future[Any]],
    detokenizer: Detokenizer,
    on_tokens: OnTokens | None,
) -> asyncio.Future[Any]:
    """Submit a streamed job, and return a future of its outputs that ends at a stop string."""
    stream = StreamText(detokenizer)
    tokens_so_far: list[NewToken] = []
    outputs = asyncio.get_running_loop().create_future()

    def take_tokens(tokens: list[NewToken]) -> None:
        if outputs.done():
            return
        for token in tokens:
            tokens_so_far.append(token)
            stream.add(token.id, token.logprob, False)
            if stream.has_stopped:
                outputs.set_result([Output.from_new_tokens(tokens_so_far, "stop")])
                return
        if on_tokens:
            on_tokens(tokens)

    def take_result(_: object) -> None:
        if outputs.done() or job.cancelled():
            return
        if error := job.exception():
            outputs.set_exception(error)
        else:
            outputs.set_result(job.result())

    job = submit(take_tokens)
    job.add_done_callback(take_result)
    outputs.add_done_callback(lambda _: job.cancel())
    return outputs
