"""The length gate: the only way to ids that a worker may be given."""

from bisect import bisect_left
from dataclasses import dataclass, replace

from seqserve.contract.mention import Mention
from seqserve.request.errors import InputTooLongError, InvalidRequestError
from seqserve.request.schema import FIELD_NAMES
from seqserve.text.input_parts import ADDED, ENTITIES, Encoded, InputPart, encode
from seqserve.text.languages import Framing
from seqserve.text.prompt import Fields, TextRules
from seqserve.text.tokenizer import Tokenizer

_EDGE_TOKENS = 128  # a word that is cut short can have so many more tokens than the whole one
_SUBJECTS = {ENTITIES: "Its entity markup takes", ADDED: "The prompt and control tokens take"}


@dataclass(frozen=True)
class ModelInput:
    ids: list[int]
    truncated: dict[str, int]  # tokens dropped, by part


@dataclass(frozen=True)
class Gate:
    tokenizer: Tokenizer
    limit: int
    vocabulary: int
    rules: TextRules
    truncate: bool = False
    keeps_end: bool = False  # a text is cut at its start, as a context is
    how_to_truncate: str = "set overflow to truncate"
    may_split: bool = True
    special_tokens: bool = False
    may_stop_counting: bool = False  # refuse a text by its start, where that is already too long
    framing: Framing = Framing()  # noqa: RUF009, as it is frozen

    def encode(self, fields: Fields, mentions: list[Mention]) -> Encoded:
        lead = [InputPart(ADDED, self.framing.lead, trusted=True)] if self.framing.lead else []
        return self._encode(lead + self.rules.segments(fields, mentions))

    def fit(self, fields: Fields, mentions: list[Mention]) -> tuple[Encoded, Encoded]:
        """The whole input, and what truncation keeps of it. That may still be too long."""
        whole = self.encode(fields, mentions)
        if len(whole.ids) <= self.limit or not self.truncate:
            return whole, whole
        return whole, self._cut_text(self._drop_markup(fields, mentions) if mentions else whole)

    def admit(self, instance: int, fields: Fields, mentions: list[Mention]) -> ModelInput:
        if self.may_stop_counting and not self.truncate and (start := self._overlong_start(fields)):
            raise self._too_long(instance, fields, start, at_least=True)
        whole, kept = self.fit(fields, mentions)
        if len(kept.ids) > self.limit:
            raise self._too_long(instance, fields, whole)
        self._check_ids(instance, fields, kept)
        if kept is whole:
            return ModelInput(kept.ids, {})
        left = kept.parts()
        dropped = {part: count - left.get(part, 0) for part, count in whole.parts().items()}
        return ModelInput(kept.ids, {part: count for part, count in dropped.items() if count > 0})

    def _encode(self, segments: list[InputPart]) -> Encoded:
        return encode(self.tokenizer, segments, self.special_tokens, dict(self.framing.swaps))

    def _overlong_start(self, fields: Fields) -> Encoded | None:
        chars = enough = self.limit + _EDGE_TOKENS
        while 2 * chars < max(map(len, fields.values())):
            start = self.encode({name: text[:chars] for name, text in fields.items()}, [])
            if len(start.ids) > enough:
                return start
            # A little more than should be needed, at the rate so far.
            chars = int(1.25 * chars * enough / max(1, len(start.ids)))
        return None

    def _drop_markup(self, fields: Fields, mentions: list[Mention]) -> Encoded:
        """Keep as many of the most probable mentions as fit."""
        likeliest = sorted(mentions, key=lambda mention: -mention.probability)

        def keeping(count: int) -> Encoded:
            return self.encode(fields, sorted(likeliest[:count], key=lambda m: m.start))

        bare = keeping(0)
        if len(bare.ids) >= self.limit:
            return bare
        counts = range(1, len(mentions) + 1)
        return keeping(bisect_left(counts, True, key=lambda n: len(keeping(n).ids) > self.limit))

    def _cut_text(self, encoded: Encoded) -> Encoded:
        """Cut characters, then count again: the new edge of a text can tokenize differently."""
        while (excess := len(encoded.ids) - self.limit) > 0:
            segments = _cut(encoded, excess, self.keeps_end)
            if segments is None:
                break
            encoded = self._encode(segments)
        return encoded

    def _too_long(
        self, instance: int, fields: Fields, encoded: Encoded, at_least: bool = False
    ) -> InputTooLongError:
        tokens = len(encoded.ids)
        parts = dict.fromkeys(fields, 0) | encoded.parts()
        largest = max(parts, key=lambda part: parts[part])
        ways = [] if self.truncate else [self.how_to_truncate]
        ways = ["set split to run it in pieces", *ways] if self.may_split and ways else ways
        way_out = ", or ".join(["Shorten it", *ways]) + "."
        detail = {"tokens": tokens, "limit": self.limit, "parts": parts}
        bound = "at least " * at_least
        return InputTooLongError.about(
            instance,
            f"is {bound}{tokens} tokens; the limit is {self.limit}. "
            f"{_SUBJECTS.get(largest, f'Its {largest} takes')} {bound}{parts[largest]}. {way_out}",
            [detail | {"at_least": True} if at_least else detail],
        )

    def _check_ids(self, instance: int, fields: Fields, encoded: Encoded) -> None:
        if not encoded.spans:
            problem, field = "has nothing that the model's tokenizer can read", next(iter(fields))
        elif max(encoded.ids) >= self.vocabulary:
            index = encoded.ids.index(max(encoded.ids)) - len(self.tokenizer.before)
            pairs = zip(encoded.segments, encoded.ranges, strict=True)
            field = next((segment.part for segment, indexes in pairs if index in indexes), ADDED)
            problem = (
                f"has token {max(encoded.ids)} in its {field}, outside the model's embedding table "
                f"of {self.vocabulary}. Remove it"
                + (", or set special_tokens to false" if self.special_tokens else "")
            )
        else:
            return
        raise InvalidRequestError.about(instance, f"{problem}.", [{"field": field}])


def _cut(encoded: Encoded, excess: int, keeps_end: bool) -> list[InputPart] | None:
    """Shorten one segment: the context's first, else the text's last. None if there is none."""
    segments = list(encoded.segments)
    own = [i for i, s in enumerate(segments) if s.part in FIELD_NAMES and s.text]
    if not own:
        return None
    context = [i for i in own if keeps_end or segments[i].part == "context"]
    index = context[0] if context else own[-1]
    segment, tokens = segments[index], encoded.ranges[index]
    offset = sum(len(earlier.text) for earlier in segments[:index])
    if excess >= len(tokens):
        text = ""
    elif context:
        text = segment.text[max(1, encoded.spans[tokens[excess]][0] - offset) :].lstrip()
    else:
        end = encoded.spans[tokens[-excess]][0] - offset
        text = segment.text[: max(0, min(end, len(segment.text) - 1))].rstrip()
    segments[index] = replace(segment, text=text)
    if context == [index] and not text:
        return [segment for segment in segments if not segment.joins]
    return segments
