"""Runs one prepared instance, and hands over its answer a token at a time."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from seqserve.contract.generation import FinishReason, NewToken
from seqserve.front import finish, metrics
from seqserve.front.pipeline import Pipeline
from seqserve.request.replies import Entity
from seqserve.text.stream_text import StreamText, Token


@dataclass
class Streamed:
    input_tokens: int
    truncated: dict[str, int]
    entities: list[Entity]
    seed: int | None
    pieces: list[Token] = field(default_factory=list)
    finish_reason: FinishReason | Literal["stop_sequence"] | None = None  # set with the last piece

    @property
    def answer(self) -> str:
        return "".join(piece.text for piece in self.pieces)


async def stream(
    pipeline: Pipeline, stop: Sequence[str], on_pieces: Callable[[Streamed], None]
) -> Streamed:
    """Pieces pile up in the result, so a slow reader never holds the worker or the queue."""
    (instance,), plan = pipeline.instances, pipeline.plan
    job = replace(plan.jobs(instance.input)[0], stream=True)
    seed = job.seed if job.decoding.do_sample else None
    result = Streamed(len(job.ids), instance.input.truncated, finish.entities(plan, instance), seed)
    text = StreamText(plan.gate.tokenizer, plan.gate.rules, stop)

    def take(tokens: list[NewToken], finish_reason: FinishReason | None = None) -> None:
        for number, token in enumerate(tokens, 1):
            is_last = finish_reason is not None and number == len(tokens)
            result.pieces += text.add(token.id, token.logprob, is_last)
            metrics.OUTPUT_TOKENS.inc()
            if text.has_stopped:
                break
        result.finish_reason = "stop_sequence" if text.has_stopped else finish_reason
        on_pieces(result)

    arrivals: asyncio.Queue[list[NewToken] | None] = asyncio.Queue()
    running = pipeline.submit(job, arrivals.put_nowait)
    running.add_done_callback(lambda _: arrivals.put_nowait(None))
    with metrics.STAGE_SECONDS.labels("generate").time():
        try:
            while not text.has_stopped and (tokens := await arrivals.get()):
                take(tokens)
        finally:
            running.cancel()
    if not text.has_stopped:
        ((output,),) = pipeline.sift({0: [running.exception() or running.result()]})[0]
        take(output.unsent, output.finish_reason)
    return result
