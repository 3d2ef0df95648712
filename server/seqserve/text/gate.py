"""The length gate, which keeps from the workers any input that the model cannot take.

A model has a fixed number of positions and a fixed embedding table. An input with too many tokens,
or with an id beyond the table, fails inside the model, and on a GPU that failure also breaks every
later request of the same process. So ids reach a worker only through `Gate.admit`.

The gate builds the whole input, with its prompt and entity markup, and tokenizes it with the
generator's own tokenizer. The ids that it counts are therefore the very ids that run. An input
that is too long is refused, with a count of the tokens that each of its parts takes. If the caller
allows truncation, the gate drops entity markup first and then text, and reports what it dropped.
"""

from bisect import bisect_left
from dataclasses import dataclass, replace

from seqserve.contract.mention import Mention
from seqserve.request.errors import InputTooLongError, InvalidRequestError
from seqserve.request.schema import FIELD_NAMES
from seqserve.text.input_parts import ADDED, ENTITIES, EncodedInput, InputPart, encode_parts
from seqserve.text.model_languages import Framing
from seqserve.text.prompt import Fields, TextRules
from seqserve.text.tokenizer import Tokenizer

# A word that is cut short can take up to this many more tokens than the whole word.
_CUT_WORD_TOKENS = 128


@dataclass(frozen=True)
class ModelInput:
    """An input that has passed the gate."""

    ids: list[int]
    truncated: dict[str, int]  # the number of tokens dropped, by the label of their part


@dataclass(frozen=True)
class Gate:
    """Builds a model's inputs, and admits only those that it can take.

    A model has one gate, which each request copies with its own options.
    """

    tokenizer: Tokenizer
    limit: int  # the most tokens in an input, including its start and end tokens
    vocabulary_size: int  # the number of rows in the model's embedding table
    rules: TextRules
    truncate: bool = False  # shorten an input that is too long, and do not refuse it
    keeps_end: bool = False  # truncation cuts the start of every field, and not only of a context
    how_to_truncate: str = "set overflow to truncate"  # a refusal's advice, in the caller's terms
    may_split: bool = True  # a refusal may also advise `split`
    special_tokens: bool = False  # "</s>" in a caller's text is a control token, and not text
    may_stop_counting: bool = False  # refuse a long text as soon as a prefix of it is too long
    framing: Framing = Framing()  # noqa: RUF009, as it is frozen

    def admit(self, instance: int, fields: Fields, mentions: list[Mention]) -> ModelInput:
        """Return the ids that a worker may be given for the instance with this index.

        Raises InputTooLongError if they are over the limit, and InvalidRequestError if there are
        none or if the model has no embedding for one of them.
        """
        if self.may_stop_counting and not self.truncate:
            prefix = self._find_overlong_prefix(fields)
            if prefix is not None:
                raise self._too_long_error(instance, fields, prefix, is_lower_bound=True)

        whole, kept = self.fit(fields, mentions)
        if len(kept.ids) > self.limit:
            raise self._too_long_error(instance, fields, whole)
        self._check_ids(instance, fields, kept)
        truncated = {} if kept is whole else _count_dropped_tokens(whole, kept)
        return ModelInput(kept.ids, truncated)

    def fit(self, fields: Fields, mentions: list[Mention]) -> tuple[EncodedInput, EncodedInput]:
        """Return the whole input, and what truncation keeps of it.

        The second can still be over the limit: truncation may be off, and it never cuts the prompt.
        """
        whole = self.encode(fields, mentions)
        if len(whole.ids) <= self.limit or not self.truncate:
            return whole, whole
        kept = self._drop_mentions(fields, mentions) if mentions else whole
        return whole, self._truncate_text(kept)

    def encode(self, fields: Fields, mentions: list[Mention]) -> EncodedInput:
        """Build and tokenize the whole input, however long it is."""
        parts = self.rules.input_parts(fields, mentions)
        if self.framing.lead:
            parts = [InputPart(ADDED, self.framing.lead, trusted=True), *parts]
        return self._tokenize(parts)

    def _tokenize(self, parts: list[InputPart]) -> EncodedInput:
        return encode_parts(self.tokenizer, parts, self.special_tokens, dict(self.framing.swaps))

    def _find_overlong_prefix(self, fields: Fields) -> EncodedInput | None:
        """Return a prefix of the input that proves it too long, to save tokenizing all of it."""
        threshold = self.limit + _CUT_WORD_TOKENS
        longest_field = max(map(len, fields.values()))
        chars = threshold
        while 2 * chars < longest_field:  # a prefix of over half would save little
            prefix = self.encode({name: text[:chars] for name, text in fields.items()}, [])
            if len(prefix.ids) > threshold:
                return prefix
            # Try a quarter more characters than should be needed, at the rate so far.
            chars = int(1.25 * chars * threshold / max(1, len(prefix.ids)))
        return None

    def _drop_mentions(self, fields: Fields, mentions: list[Mention]) -> EncodedInput:
        """Return the input with markup for as many of the most probable mentions as fit."""
        by_probability = sorted(mentions, key=lambda mention: -mention.probability)

        def encode_with(count: int) -> EncodedInput:
            in_text_order = sorted(by_probability[:count], key=lambda mention: mention.start)
            return self.encode(fields, in_text_order)

        def is_too_many(count: int) -> bool:
            return len(encode_with(count).ids) > self.limit

        without_mentions = encode_with(0)
        if len(without_mentions.ids) >= self.limit:
            return without_mentions
        # Count n is at index n - 1. So the index of the first count that is too many equals the
        # largest count that fits.
        counts = range(1, len(mentions) + 1)
        return encode_with(bisect_left(counts, True, key=is_too_many))

    def _truncate_text(self, encoded: EncodedInput) -> EncodedInput:
        """Cut the caller's text until the input fits, or until none of that text is left.

        Each cut is counted again, because the new edge of a text can tokenize differently.
        """
        while len(encoded.ids) > self.limit:
            parts = _shorten_one_part(encoded, len(encoded.ids) - self.limit, self.keeps_end)
            if parts is None:
                break
            encoded = self._tokenize(parts)
        return encoded

    def _check_ids(self, instance: int, fields: Fields, encoded: EncodedInput) -> None:
        """Refuse an input with no tokens, or with a token that the model has no embedding for."""
        if not encoded.spans:
            problem = "has nothing that the model's tokenizer can read."
            raise InvalidRequestError.about(instance, problem, [{"field": next(iter(fields))}])

        largest_id = max(encoded.ids)
        if largest_id >= self.vocabulary_size:
            label = encoded.label_at(encoded.ids.index(largest_id) - len(self.tokenizer.start_ids))
            advice = "Remove it"
            if self.special_tokens:
                advice += ", or set special_tokens to false"
            problem = (
                f"has token {largest_id} in its {label}, outside the model's embedding table "
                f"of {self.vocabulary_size}. {advice}."
            )
            raise InvalidRequestError.about(instance, problem, [{"field": label}])

    def _too_long_error(
        self, instance: int, fields: Fields, encoded: EncodedInput, is_lower_bound: bool = False
    ) -> InputTooLongError:
        """Return a refusal that gives the length, names the largest part, and says what to do."""
        total = len(encoded.ids)
        counts = dict.fromkeys(fields, 0) | encoded.token_counts()
        largest = max(counts, key=lambda label: counts[label])
        detail = {"tokens": total, "limit": self.limit, "parts": counts}
        at_least = ""
        if is_lower_bound:
            at_least = "at least "
            detail["at_least"] = True
        problem = (
            f"is {at_least}{total} tokens; the limit is {self.limit}. "
            f"{_part_takes(largest)} {at_least}{counts[largest]}. {self._advice()}."
        )
        return InputTooLongError.about(instance, problem, [detail])

    def _advice(self) -> str:
        if self.truncate:
            return "Shorten it"
        if self.may_split:
            return f"Shorten it, or set split to run it in pieces, or {self.how_to_truncate}"
        return f"Shorten it, or {self.how_to_truncate}"


def _part_takes(label: str) -> str:
    """Return the start of a sentence that says how many tokens the parts with this label take."""
    if label == ENTITIES:
        return "Its entity markup takes"
    if label == ADDED:
        return "The prompt and control tokens take"
    return f"Its {label} takes"


def _count_dropped_tokens(whole: EncodedInput, kept: EncodedInput) -> dict[str, int]:
    kept_counts = kept.token_counts()
    dropped = {
        label: count - kept_counts.get(label, 0) for label, count in whole.token_counts().items()
    }
    return {label: count for label, count in dropped.items() if count > 0}


def _shorten_one_part(
    encoded: EncodedInput, excess: int, keeps_end: bool
) -> list[InputPart] | None:
    """Return the input's parts with up to `excess` tokens cut from one of the caller's.

    A context goes first, and loses its start, which is its oldest text. Once it is gone, the text
    or question loses its end. Returns None if none of the caller's text is left to cut.
    """
    parts = list(encoded.parts)
    cuttable = [
        index for index, part in enumerate(parts) if part.label in FIELD_NAMES and part.text
    ]
    if not cuttable:
        return None
    cut_at_start = [index for index in cuttable if keeps_end or parts[index].label == "context"]
    index = cut_at_start[0] if cut_at_start else cuttable[-1]

    text = parts[index].text
    token_indexes = encoded.ranges[index]
    part_start = sum(len(part.text) for part in parts[:index])  # in the joined text
    # Each branch removes at least one character, so that `_truncate_text` comes to an end.
    if excess >= len(token_indexes):
        text = ""
    elif cut_at_start:
        first_kept_start, _ = encoded.spans[token_indexes[excess]]
        start = max(1, first_kept_start - part_start)
        text = text[start:].lstrip()
    else:
        first_dropped_start, _ = encoded.spans[token_indexes[-excess]]
        end = max(0, min(first_dropped_start - part_start, len(text) - 1))
        text = text[:end].rstrip()
    parts[index] = replace(parts[index], text=text)

    if not text and cut_at_start == [index]:  # the last of the context is gone
        return [part for part in parts if not part.is_separator]
    return parts
