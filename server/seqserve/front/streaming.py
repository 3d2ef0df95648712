"""Runs one prepared instance, and hands over its answer a token at a time."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from seqserve.contract.generation import FinishReason, NewToken
from seqserve.front import finish
from seqserve.front.instance import Instance, Piece
from seqserve.front.pipeline import Pipeline
from seqserve.request.replies import Entity, TopToken, Unreadable
from seqserve.text.stream_text import StreamText, Token

Ending = FinishReason | Literal["stop_sequence"]
_ENDINGS: tuple[Ending, ...] = ("length", "stop_sequence", "stop")  # a document has its first
GAP = -1  # the id of text that stands between two pieces of a document, and is not the model's


@dataclass
class Streamed:
    input_tokens: int
    truncated: dict[str, int]
    unreadable: list[Unreadable]
    entities: list[Entity]
    seed: int | None = None
    pieces: list[Token] = field(default_factory=list)
    tops: list[list[TopToken]] = field(default_factory=list)  # one for each of the pieces
    probability: float | None = None
    finish_reason: Ending | None = None  # set with the last piece

    @property
    def answer(self) -> str:
        return "".join(piece.text for piece in self.pieces)

    @property
    def output_tokens(self) -> int:
        return sum(piece.id != GAP for piece in self.pieces)


async def stream(pipeline: Pipeline, on_pieces: Callable[[Streamed], None]) -> Streamed:
    """Tokens pile up in the result, so a slow reader never holds the worker or the queue."""
    (one,) = pipeline.instances
    result = Streamed(one.input_tokens, one.truncated(), one.unreadable, finish.entities(one))
    joiner = _Joiner(one, result)

    def watch(piece: Piece, tokens: list[NewToken]) -> None:
        result.seed = pipeline.seed
        joiner.add(piece, tokens)
        on_pieces(result)

    try:
        await pipeline.generate(watch)
    finally:
        finish.count_output(result.output_tokens)
    if not one.pieces:
        joiner.add(None, [])
        on_pieces(result)
    return result


async def follow(pipeline: Pipeline, on_text: Callable[[str], None]) -> None:
    """Generates. An answer that is one of several is not told as it comes."""
    (one,) = pipeline.instances
    if one.error or [own.num_return_sequences for own in one.plan.answers.passes] != [1]:
        return await pipeline.generate()
    result = Streamed(0, {}, [], [])
    joiner = _Joiner(one, result)

    def watch(piece: Piece, tokens: list[NewToken]) -> None:
        told = len(result.pieces)
        joiner.add(piece, tokens)
        if text := "".join(token.text for token in result.pieces[told:]):
            on_text(text)

    return await pipeline.generate(watch)


class _Joiner:
    """A document's pieces run together, and each one's tokens wait for those before it."""

    def __init__(self, instance: Instance, result: Streamed) -> None:
        self._instance = instance
        self._result = result
        self._gaps = instance.gaps()
        self._arrived: dict[int, list[NewToken]] = defaultdict(list)  # by the piece's id()
        self._number = self._used = 0  # the piece that is being told, and its tokens so far
        self._text = StreamText(instance.spelling(None))
        self._reasons: set[Ending] = {"stop"}

    def add(self, piece: Piece | None, tokens: list[NewToken]) -> None:
        self._arrived[id(piece)] += tokens
        while self._number < len(self._instance.pieces):
            if not self._tell(self._instance.pieces[self._number]):
                return
            self._number, self._used = self._number + 1, 0
            self._text = StreamText(self._instance.spelling(None))
        self._tell_gap()
        self._result.finish_reason = next(one for one in _ENDINGS if one in self._reasons)

    def _tell(self, piece: Piece) -> bool:
        """Returns whether it has ended."""
        output = piece.results[0][0] if piece.results and piece.results[0] else None
        tokens = self._arrived[id(piece)]
        if output:
            tokens = output.steps()
            if output.answer is not None:
                self._text = StreamText(self._instance.spelling(output))
                self._result.probability = output.probability
        for token in tokens[self._used :]:
            self._tell_gap()
            self._used += 1
            is_last = output is not None and self._used == len(tokens)
            self._result.pieces += self._text.add(token.id, token.logprob, is_last)
            self._result.tops.append(finish.top_tokens(token.top, self._instance))
            if self._text.has_stopped:
                break
        if output:
            self._reasons.add("stop_sequence" if self._text.has_stopped else output.finish_reason)
        return output is not None

    def _tell_gap(self) -> None:
        # A stream has at least one event.
        if (gap := self._gaps[self._number]) or not self._instance.pieces:
            self._result.pieces.append(Token(GAP, 0.0, False, gap))
            self._result.tops.append([])
            self._gaps[self._number] = ""
