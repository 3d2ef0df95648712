"""Turns an output's tokens, as they arrive, into pieces of text that join to make its answer.

A token cannot be decoded by itself. Its text can depend on the token before it, it can end in the
middle of a character, and the next token can show that a space must go. So the stream decodes a
short window of recent tokens, and holds a token back until its text can no longer change.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from seqserve.text.detokenizer import Detokenizer


@dataclass
class Token:
    """A streamed token. Its text is whole characters, and all the texts join to make the answer."""

    id: int
    logprob: float
    special: bool
    text: str = ""


def end_of_stop(preceding: str, new_text: str, stops: Sequence[str]) -> int | None:
    """Return the offset in `new_text` at which the first stop string ends, or None if none does.

    A stop string may begin in `preceding`. As in TGI, it is part of the answer.
    """
    ends = []
    for stop in stops:
        tail = preceding[max(0, len(preceding) - len(stop) + 1) :]
        start = (tail + new_text).find(stop)
        if start >= 0:
            ends.append(start + len(stop) - len(tail))
    return min(ends, default=None)


class StreamText:
    """Detokenizes one output incrementally, and notices when it reaches a stop string."""

    def __init__(self, detokenizer: Detokenizer) -> None:
        self.detokenizer = detokenizer
        self.has_stopped = False
        self._text = ""  # the text that is final so far
        self._held: list[Token] = []  # the tokens that have not been returned yet
        # The ids to decode. The first `_context_size` are there only as context for the others,
        # and their text is already in `_text`.
        self._window: list[int] = []
        self._context_size = 0

    def add(self, id_: int, logprob: float, is_last: bool) -> list[Token]:
        """Take the next token, and return the tokens that can now be sent."""
        detokenizer = self.detokenizer
        is_special = not detokenizer.tokenizer.is_shown(id_, detokenizer.sentinels)
        self._held.append(Token(id_, logprob, is_special))
        self._window.append(id_)

        context_text = detokenizer.decode(self._window[: self._context_size])
        new_text = detokenizer.decode(self._window)[len(context_text) :]
        is_final = (
            new_text != ""
            and not new_text.endswith("\N{REPLACEMENT CHARACTER}")  # an unfinished character
            and not detokenizer.may_change(new_text)
        )

        new_text = detokenizer.clean(new_text, self._text)
        if detokenizer.strips and is_last:
            new_text = new_text.rstrip()
        if detokenizer.strips and not self._text:
            new_text = new_text.lstrip()
        stop_end = end_of_stop(self._text, new_text, detokenizer.stop)
        self.has_stopped = stop_end is not None
        if self.has_stopped:
            new_text = new_text[:stop_end]

        has_ended = is_last or self.has_stopped
        if is_final or has_ended:
            self._text += new_text
            del self._window[: self._context_size]
            self._context_size = len(self._window)
        elif new_text or not all(token.special for token in self._held):
            return []  # only special tokens, which have no text to wait for, can go now

        # An answer that was given, or that the rules rewrite, is sent whole at the end.
        if detokenizer.verbatim is not None:
            return self._release(detokenizer.verbatim) if has_ended else []
        if detokenizer.rules.rewrites_answers:
            return self._release(detokenizer.rules.answer(self._text)) if has_ended else []
        return self._release(new_text)

    def _release(self, text: str) -> list[Token]:
        """Return the held tokens, with `text` on the last of them that is not special.

        Some clients drop special tokens, so one of those has the text only if all are special.
        """
        tokens, self._held = self._held, []
        carrier = next((token for token in reversed(tokens) if not token.special), tokens[-1])
        carrier.text = text
        return tokens
