"""Runs one admitted instance, and hands over its output piece by piece."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from seqserve.front import metrics
from seqserve.front.pipeline import Pipeline, seeded
from seqserve.text.pieces import Piece, Pieces
from seqserve.workers.pool import Pool

News = list[tuple[int, float]]  # tokens, each with its log probability


@dataclass
class Streamed:
    input_tokens: int
    truncated: dict[str, int]
    entities: list[dict[str, Any]]
    seed: int | None
    pieces: list[Piece] = field(default_factory=list)
    finish_reason: str | None = None  # stop, length or stop_sequence; set with the last piece

    @property
    def answer(self) -> str:
        return "".join(piece.text for piece in self.pieces)


async def stream(
    pipeline: Pipeline, pool: Pool, stop: Sequence[str], on_pieces: Callable[[Streamed], None]
) -> Streamed:
    """Pieces pile up in the result, so a slow reader never holds the worker or the queue."""
    (item,), gate, asked = pipeline.items, pipeline.plan.gate, pipeline.plan.passes[0]
    decoding = seeded(asked)
    seed = decoding.seed if decoding.do_sample else None
    result = Streamed(len(item.input.ids), item.input.truncated, pipeline.entities(item), seed)
    pieces = Pieces(gate.tokenizer, gate.rules, stop)

    def take(news: News, finish_reason: str | None = None) -> None:
        for number, (id_, logprob) in enumerate(news, 1):
            is_last = finish_reason is not None and number == len(news)
            result.pieces += pieces.add(id_, logprob, is_last)
            metrics.OUTPUT_TOKENS.inc()
            if pieces.has_stopped:
                finish_reason = "stop_sequence"
                break
        result.finish_reason = finish_reason
        on_pieces(result)

    arrivals: asyncio.Queue[News | None] = asyncio.Queue()
    job = pipeline.submit(pool, item, asked, decoding, arrivals.put_nowait)
    job.add_done_callback(lambda _: arrivals.put_nowait(None))
    with metrics.STAGE_SECONDS.labels(pool.stage).time():
        try:
            while not pieces.has_stopped and (news := await arrivals.get()):
                take(news)
        finally:
            job.cancel()
    if not pieces.has_stopped:
        ((_, (output,)),) = pipeline.sift([(item, job.exception() or job.result())])
        take(output["news"], output["finish_reason"])
    return result
