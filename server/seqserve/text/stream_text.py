"""Turns an output's tokens, as they arrive, into pieces of text that join to its answer."""

from collections.abc import Sequence
from dataclasses import dataclass

from seqserve.text.detokenizer import Detokenizer


@dataclass
class Token:
    """Its text is whole characters. The tokens' texts join to the answer."""

    id: int
    logprob: float
    special: bool
    text: str = ""


def end_of_stop(before: str, new: str, stops: Sequence[str]) -> int | None:
    """Where in `new` the first of `stops` ends. As in TGI, it is part of the answer."""
    ends = []
    for stop in stops:
        tail = before[max(0, len(before) - len(stop) + 1) :]
        if (found := (tail + new).find(stop)) >= 0:
            ends.append(found + len(stop) - len(tail))
    return min(ends, default=None)


class StreamText:
    """A token is held back while its text is unsure, as it is in the middle of a character."""

    def __init__(self, detokenizer: Detokenizer) -> None:
        self.detokenizer = detokenizer
        self._held: list[Token] = []
        # A token's text can depend on the one before it, so decoding starts a little earlier.
        self._window: list[int] = []
        self._settled = 0  # tokens of the window whose text is known
        self._text = ""
        self.has_stopped = False

    def add(self, id_: int, logprob: float, is_last: bool) -> list[Token]:
        """The pieces that can now be sent."""
        detokenizer, tokenizer = self.detokenizer, self.detokenizer.tokenizer
        self._window.append(id_)
        self._held.append(Token(id_, logprob, not tokenizer.is_shown(id_, detokenizer.sentinels)))
        known = detokenizer.decode(self._window[: self._settled])
        new = detokenizer.decode(self._window)[len(known) :]
        is_whole = new and not new.endswith("\N{REPLACEMENT CHARACTER}")
        is_whole = is_whole and not detokenizer.may_change(new)
        new = detokenizer.clean(new, self._text)
        if detokenizer.strips:
            new = new.rstrip() if is_last else new
            new = new if self._text else new.lstrip()
        end = end_of_stop(self._text, new, detokenizer.stop)
        new, self.has_stopped = new[:end], end is not None
        ends = is_last or self.has_stopped
        if is_whole or ends:
            self._text += new
            del self._window[: self._settled]
            self._settled = len(self._window)
        elif new or not all(piece.special for piece in self._held):
            return []
        if detokenizer.verbatim is not None:
            return self._release(detokenizer.verbatim) if ends else []
        if detokenizer.rules.rewrites_answers:
            return self._release(detokenizer.rules.answer(self._text)) if ends else []
        return self._release(new)

    def _release(self, text: str) -> list[Token]:
        held, self._held = self._held, []
        # Some clients drop special tokens, so these carry no text.
        next((piece for piece in reversed(held) if not piece.special), held[-1]).text = text
        return held
