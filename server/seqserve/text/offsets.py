"""Finds where each token is in a text, for a tokenizer that gives no offsets."""

import re

Span = tuple[int, int]  # a start and an end, in characters

_SPACES = re.compile(r"\s*")
# The most characters that an unknown token, or a token that normalization changed, can stand for.
_MAX_SKIPPED_CHARS = 256


def locate(pieces: list[str], text: str) -> list[Span]:
    """Return a span of `text` for each piece, in order. A piece is the text of one token.

    Pieces that are not in the text get equal shares of the gap between their neighbours.
    """
    spans: list[Span] = []
    position = 0
    unmatched = 0  # the number of pieces since the last match
    for piece in map(str.strip, pieces):
        if not unmatched:
            start = _SPACES.match(text, position).end()  # type: ignore[union-attr]
            is_matched = text.startswith(piece, start)
        else:
            start = text.find(piece, position, position + _MAX_SKIPPED_CHARS + len(piece))
            is_matched = start >= 0 and piece != ""
        if not is_matched:
            unmatched += 1
            continue
        if unmatched:
            spans += _divide_gap(text, position, start, unmatched)
            unmatched = 0
        position = start + len(piece)
        spans.append((start, position))
    return spans + _divide_gap(text, position, len(text), unmatched)


def _divide_gap(text: str, start: int, end: int, count: int) -> list[Span]:
    """Divide `text[start:end]`, without the spaces around it, into `count` even spans."""
    gap = text[start:end]
    size = len(gap.strip())
    start = end - len(gap.lstrip())
    return [(start + size * n // count, start + size * (n + 1) // count) for n in range(count)]
