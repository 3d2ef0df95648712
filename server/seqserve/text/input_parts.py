"""A model input as labelled pieces of text, and its tokens with the piece that each came from."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import accumulate

from seqserve.text.tokenizer import Span, Tokenizer, Tokens

ADDED = "added"
ENTITIES = "entities"


@dataclass(frozen=True)
class InputPart:
    part: str  # a field of the caller's, ENTITIES or ADDED
    text: str
    trusted: bool = False  # the server wrote it, so control tokens in it are meant
    joins: bool = False  # it stands between the context and the question


@dataclass
class Encoded:
    segments: list[InputPart]
    ids: list[int]  # exactly what the encoder gets
    spans: list[Span]  # in the joined text, for the ids between the start and end tokens
    ranges: list[range]  # the indexes of `spans` that each segment has

    def parts(self) -> dict[str, int]:
        """Tokens by part. They sum to `len(ids)`."""
        counts = {ENTITIES: 0, ADDED: len(self.ids) - len(self.spans)}
        for segment, indexes in zip(self.segments, self.ranges, strict=True):
            counts[segment.part] = counts.get(segment.part, 0) + len(indexes)
        return counts


def encode(
    tokenizer: Tokenizer, segments: list[InputPart], special_tokens: bool, swaps: dict[int, int]
) -> Encoded:
    """The joined text is tokenized in one piece, as in training: tokens can cross segments.

    `swaps` replaces tokens of the tokenizer's framing.
    """
    text = "".join(segment.text for segment in segments)
    ends = list(accumulate(len(segment.text) for segment in segments))
    tokens = tokenizer.encode(text)
    if not special_tokens and not tokenizer.controls.keys().isdisjoint(tokens.ids):
        tokens = _spell_out_untrusted(tokenizer, text, tokens, segments, ends)
    # A token belongs to the segment that has its last character.
    cuts = [bisect_right(tokens.spans, end, key=lambda span: span[1]) for end in ends]
    cuts[-1:] = [len(tokens.ids)]
    ranges = [range(start, end) for start, end in zip([0, *cuts], cuts, strict=False)]
    before, after = ([swaps.get(i, i) for i in ids] for ids in (tokenizer.before, tokenizer.after))
    return Encoded(segments, before + tokens.ids + after, tokens.spans, ranges)


def _spell_out_untrusted(
    tokenizer: Tokenizer, text: str, tokens: Tokens, segments: list[InputPart], ends: list[int]
) -> Tokens:
    meant = []
    found = 0
    for id_, (start, end) in zip(tokens.ids, tokens.spans, strict=True):
        if id_ in tokenizer.controls:
            found += 1
            piece = text[start:end]  # a control token can swallow the spaces beside it
            first = bisect_right(ends, end - len(piece.lstrip()))
            last = bisect_left(ends, start + len(piece.rstrip()))
            if id_ != tokenizer.unknown and all(s.trusted for s in segments[first : last + 1]):
                meant.append((id_, start, end))
    if len(meant) == found:
        return tokens
    tokens = Tokens([], [])
    position = 0
    for id_, start, end in meant:
        tokens.extend(tokenizer.encode_plain(text[position:start]), position)
        tokens.extend(Tokens([id_], [(start, end)]), 0)
        position = end
    tokens.extend(tokenizer.encode_plain(text[position:]), position)
    return tokens
