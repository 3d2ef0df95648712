"""A model input as a list of labelled parts, and its tokens with the part that each came from.

With the prompt `summarize: {text}`, an input has a part labelled "added" for `summarize: ` and one
labelled "text" for what the caller sent. The labels let the gate say what makes an input too long
and cut only the caller's text. The parts also tell the server's control tokens from a caller's
text that only looks like one.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import accumulate, pairwise

from seqserve.text.offsets import Span
from seqserve.text.tokenizer import Tokenizer, Tokens

ADDED = "added"  # the label of the prompt, of separators, and of start and end tokens
ENTITIES = "entities"  # the label of entity markup


@dataclass(frozen=True)
class InputPart:
    """A stretch of a model's input that has one origin."""

    label: str  # the name of one of the caller's fields, or ENTITIES, or ADDED
    text: str
    trusted: bool = False  # the server wrote it, so any control token in it is meant as one
    is_separator: bool = False  # it stands between the context and the question


@dataclass
class EncodedInput:
    """A tokenized input."""

    parts: list[InputPart]
    ids: list[int]  # exactly what the encoder gets
    # For each token between the start and end tokens, where it is in the parts' joined text.
    spans: list[Span]
    ranges: list[range]  # for each part, the indexes of its tokens in `spans`

    def token_counts(self) -> dict[str, int]:
        """Return the number of tokens for each label. The numbers sum to `len(ids)`."""
        counts = {ENTITIES: 0, ADDED: len(self.ids) - len(self.spans)}
        for part, token_indexes in zip(self.parts, self.ranges, strict=True):
            counts[part.label] = counts.get(part.label, 0) + len(token_indexes)
        return counts

    def label_at(self, index: int) -> str:
        """Return the label of the token at this index of `spans`, or ADDED if it is outside."""
        for part, token_indexes in zip(self.parts, self.ranges, strict=True):
            if index in token_indexes:
                return part.label
        return ADDED


def encode_parts(
    tokenizer: Tokenizer, parts: list[InputPart], special_tokens: bool, swaps: dict[int, int]
) -> EncodedInput:
    """Tokenize the parts as one text, as in training, so a token can cross from one to the next.

    Unless `special_tokens` is set, a control token in an untrusted part is tokenized as plain text.
    `swaps` maps ids that the tokenizer puts around every input to the ids to use in their place.
    """
    text = "".join(part.text for part in parts)
    part_ends = list(accumulate(len(part.text) for part in parts))
    tokens = tokenizer.encode(text)
    if not special_tokens and not tokenizer.controls.keys().isdisjoint(tokens.ids):
        tokens = _escape_untrusted_controls(tokenizer, text, tokens, parts, part_ends)

    # A token belongs to the part that has its last character.
    cuts = [bisect_right(tokens.spans, end, key=lambda span: span[1]) for end in part_ends[:-1]]
    ranges = [range(start, end) for start, end in pairwise([0, *cuts, len(tokens.ids)])]
    start_ids = [swaps.get(id_, id_) for id_ in tokenizer.start_ids]
    end_ids = [swaps.get(id_, id_) for id_ in tokenizer.end_ids]
    return EncodedInput(parts, start_ids + tokens.ids + end_ids, tokens.spans, ranges)


def _escape_untrusted_controls(
    tokenizer: Tokenizer, text: str, tokens: Tokens, parts: list[InputPart], part_ends: list[int]
) -> Tokens:
    """Keep the control tokens that the server wrote, and tokenize all the rest as plain text."""
    trusted_controls = []
    control_count = 0
    for id_, (start, end) in zip(tokens.ids, tokens.spans, strict=True):
        if id_ not in tokenizer.controls:
            continue
        control_count += 1
        token_text = text[start:end]  # a control token can swallow the spaces beside it
        first_part = bisect_right(part_ends, end - len(token_text.lstrip()))
        last_part = bisect_left(part_ends, start + len(token_text.rstrip()))
        is_trusted = all(part.trusted for part in parts[first_part : last_part + 1])
        if is_trusted and id_ != tokenizer.unknown_id:
            trusted_controls.append((id_, start, end))
    if len(trusted_controls) == control_count:
        return tokens

    escaped = Tokens([], [])
    position = 0
    for id_, start, end in trusted_controls:
        escaped.extend(tokenizer.encode_plain(text[position:start]), offset=position)
        escaped.append(id_, (start, end))
        position = end
    escaped.extend(tokenizer.encode_plain(text[position:]), offset=position)
    return escaped
