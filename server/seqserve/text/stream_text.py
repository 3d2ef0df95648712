"""Turns an output's tokens, as they arrive, into pieces of text that join to its answer."""

from dataclasses import dataclass

from seqserve.text.spelling import Spelling


@dataclass
class Token:
    """Its text is whole characters. The tokens' texts join to the answer."""

    id: int
    logprob: float
    special: bool
    text: str = ""


class StreamText:
    """A token is held back while its text is unsure, as it is in the middle of a character."""

    def __init__(self, spelling: Spelling) -> None:
        self._spelling = spelling
        self._held: list[Token] = []
        # A token's text can depend on the one before it, so decoding starts a little earlier.
        self._window: list[int] = []
        self._settled = 0  # tokens of the window whose text is known
        self._text = ""
        self.has_stopped = False

    def add(self, id_: int, logprob: float, is_last: bool) -> list[Token]:
        """The pieces that can now be sent."""
        spelling, tokenizer = self._spelling, self._spelling.tokenizer
        self._window.append(id_)
        self._held.append(Token(id_, logprob, not tokenizer.is_shown(id_, spelling.sentinels)))
        known = spelling.decode(self._window[: self._settled])
        new = spelling.decode(self._window)[len(known) :]
        is_whole = new and not new.endswith("\N{REPLACEMENT CHARACTER}")
        is_whole = is_whole and not spelling.may_change(new)
        new = spelling.clean(new)
        if spelling.strips:
            new = new.rstrip() if is_last else new
            new = new if self._text else new.lstrip()
        new = self._until_stop(new)
        ends = is_last or self.has_stopped
        if is_whole or ends:
            self._text += new
            del self._window[: self._settled]
            self._settled = len(self._window)
        elif new or not all(piece.special for piece in self._held):
            return []
        if spelling.verbatim is not None:
            return self._release(spelling.verbatim) if ends else []
        if spelling.rules.rewrites_answers:
            return self._release(spelling.rules.answer(self._text)) if ends else []
        return self._release(new)

    def _until_stop(self, new: str) -> str:
        """As in TGI, the stop sequence is part of the answer."""
        ends = []
        for stop in self._spelling.stop:
            before = self._text[max(0, len(self._text) - len(stop) + 1) :]
            if (found := (before + new).find(stop)) >= 0:
                ends.append(found + len(stop) - len(before))
        self.has_stopped = bool(ends)
        return new[: min(ends, default=None)]

    def _release(self, text: str) -> list[Token]:
        held, self._held = self._held, []
        # Some clients drop special tokens, so these carry no text.
        next((piece for piece in reversed(held) if not piece.special), held[-1]).text = text
        return held
