"""Runs one prepared instance, and hands over its answer a token at a time."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from seqserve.contract.generation import FinishReason, NewToken
from seqserve.front import finish
from seqserve.front.generate import generate
from seqserve.front.instance import Instance, Piece
from seqserve.front.state import RequestState
from seqserve.request.replies import Entity, TopToken, Unreadable, Warning_
from seqserve.text.stream_text import StreamText, Token, end_of_stop

Ending = FinishReason | Literal["stop_sequence"]
_ENDINGS: tuple[Ending, ...] = ("length", "stop_sequence", "stop")  # a document has its first
GAP = -1  # the id of text that stands between two pieces of a document, and is not the model's


@dataclass
class Streamed:
    input_tokens: int
    truncated: dict[str, int]
    unreadable: list[Unreadable]
    entities: list[Entity]
    detected_language: str | None = None
    seed: int | None = None
    tokens: list[Token] = field(default_factory=list)
    tops: list[list[TopToken]] = field(default_factory=list)  # one for each of the pieces
    probability: float | None = None
    finish_reason: Ending | None = None  # set with the last piece, as the warnings are
    warnings: list[Warning_] = field(default_factory=list)

    @property
    def answer(self) -> str:
        return "".join(piece.text for piece in self.tokens)

    @property
    def output_tokens(self) -> int:
        return sum(piece.id != GAP for piece in self.tokens)


async def stream(state: RequestState, on_pieces: Callable[[Streamed], None]) -> Streamed:
    """Tokens pile up in the result, so a slow reader never holds the worker or the queue."""
    (one,) = state.instances
    result = Streamed(
        one.input_tokens,
        one.truncated(),
        one.unreadable,
        finish.entities(one),
        one.plan.task.detected,
    )
    joiner = _Joiner(one, result)

    def watch(piece: Piece | None, tokens: list[NewToken]) -> None:
        if not result.finish_reason:
            result.seed = state.seed
            joiner.add(piece, tokens)
            if result.finish_reason:
                result.warnings = finish.warnings(one, joiner.told)
            on_pieces(result)

    try:
        await generate(state, watch)
    finally:
        finish.count_output(result.output_tokens)
    watch(None, [])
    return result


async def follow(state: RequestState, on_text: Callable[[str], None]) -> None:
    """Generates. An answer that is one of several is not told as it comes."""
    (one,) = state.instances
    if one.error or [own.num_return_sequences for own in one.plan.answers.passes] != [1]:
        return await generate(state)
    result = Streamed(0, {}, [], [])
    joiner = _Joiner(one, result)

    def watch(piece: Piece | None, tokens: list[NewToken]) -> None:
        told = len(result.tokens)
        if not result.finish_reason:
            joiner.add(piece, tokens)
        if text := "".join(token.text for token in result.tokens[told:]):
            on_text(text)

    await generate(state, watch)
    return watch(None, [])


class _Joiner:
    """A document's pieces run together, and each one's tokens wait for those before it.

    Tokens that may yet be mended wait for their piece's answer.
    """

    def __init__(self, instance: Instance, result: Streamed) -> None:
        self.told = 0  # pieces that have ended, or that a stop string ended
        self._instance = instance
        self._result = result
        self._stop = () if instance.is_whole else instance.plan.answers.detokenizer.stop
        self._arrived: dict[int, list[NewToken]] = defaultdict(list)  # by the piece's id()
        self._reasons: set[Ending] = {"stop"}
        self._tail = ""  # of the answer so far
        self._has_stopped = False
        self._begin_piece()

    @cached_property
    def _gaps(self) -> list[str]:
        """Not known until any attributes are translated."""
        return self._instance.gaps()

    def add(self, piece: Piece | None, tokens: list[NewToken]) -> None:
        self._arrived[id(piece)] += tokens
        while self.told < len(self._instance.pieces) and not self._has_stopped:
            has_ended = self._tell(self._instance.pieces[self.told])
            if not has_ended and not self._has_stopped:
                return
            self.told += 1
            self._begin_piece()
        self._tell_gap()
        self._reasons |= {"stop_sequence"} if self._has_stopped else set()
        self._result.finish_reason = next(one for one in _ENDINGS if one in self._reasons)

    def _begin_piece(self) -> None:
        self._text = StreamText(self._instance.detokenizer())
        self._used = self._sent = self._chars = 0  # its tokens taken and given, and their text

    def _tell(self, piece: Piece) -> bool:
        """Returns whether it has ended."""
        answer = piece.answers[0] if piece.answers else None
        tokens = answer.output.steps() if answer else self._arrived[id(piece)]
        if answer and answer.output.answer is not None:
            given = self._instance.detokenizer(answer.output)
            self._text = StreamText(replace(given, verbatim=answer.text) if piece.unsure else given)
            self._result.probability = answer.output.probability
        detokenizer = self._text.detokenizer
        for token in tokens[self._used :] if not piece.sentence or piece.sentence.is_plain else ():
            if detokenizer.marks_unknown and token.id == detokenizer.tokenizer.unknown:
                break
            self._used += 1
            is_last = answer is not None and self._used == len(tokens)
            for spelt in self._text.add(token.id, token.logprob, is_last):
                self._give(spelt, tokens[self._sent])
            if self._text.has_stopped:
                break
        if not answer:
            return False
        waiting = tokens[self._sent :] if not self._text.has_stopped else []
        spelt_out = [
            Token(t.id, t.logprob, not detokenizer.tokenizer.is_shown(t.id)) for t in waiting
        ]
        if spelt_out:  # some clients drop special tokens, so these carry no text
            last = next((one for one in reversed(spelt_out) if not one.special), spelt_out[-1])
            last.text, last.special = answer.text[self._chars :], False
        for spelt, token in zip(spelt_out, waiting, strict=True):
            self._give(spelt, token)
        self._reasons.add(
            "stop_sequence" if self._text.has_stopped else answer.output.finish_reason
        )
        self._arrived.pop(id(piece), None)
        return True

    def _give(self, spelt: Token, token: NewToken) -> None:
        self._tell_gap()
        self._sent += 1
        self._chars += len(spelt.text)
        self._append(spelt, finish.top_tokens(token.top, self._instance))

    def _tell_gap(self) -> None:
        # A stream has at least one event.
        if (gap := self._gaps[self.told]) or not self._instance.pieces:
            self._append(Token(GAP, 0.0, False, gap), [])
            self._gaps[self.told] = ""

    def _append(self, token: Token, top: list[TopToken]) -> None:
        if self._has_stopped:
            return
        if (end := end_of_stop(self._tail, token.text, self._stop)) is not None:
            token.text, self._has_stopped = token.text[:end], True
        self._tail = (self._tail + token.text)[-max(map(len, self._stop), default=1) :]
        self._result.tokens.append(token)
        self._result.tops.append(top)
