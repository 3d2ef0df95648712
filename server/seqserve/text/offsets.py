"""Finds tokens in a text, for a tokenizer that gives no offsets."""

import re

Span = tuple[int, int]

_SPACE = re.compile(r"\s*")
REACH = 256  # characters, that an unknown token or a change of form can stand for


def locate(pieces: list[str], text: str) -> list[Span]:
    """A span for each piece, in order. Those that the text lacks share the stretch between."""
    spans: list[Span] = []
    at = lost = 0

    def share_out(end: int) -> None:
        size = len(text[at:end].strip())
        start = end - len(text[at:end].lstrip())
        spans.extend(
            (start + size * n // lost, start + size * (n + 1) // lost) for n in range(lost)
        )

    for piece in map(str.strip, pieces):
        start = _SPACE.match(text, at).end()  # type: ignore[union-attr]
        if lost and piece:
            start = text.find(piece, at, at + REACH + len(piece))
        if (lost and not piece) or start < 0 or not text.startswith(piece, start):
            lost += 1
            continue
        share_out(start)
        at, lost = start + len(piece), 0
        spans.append((start, at))
    share_out(len(text))
    return spans
