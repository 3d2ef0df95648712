"""A span of a masked text as the model reads it, and the way from the model's answer back.

`normalize.py` makes a `Sentence`. It keeps every edit that was made to the source, so offsets can
be mapped either way, and the answer can be put into the user's form.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import regex

from seqserve.text.offsets import Span
from seqserve.translation.segment.edits import Edit, OffsetMap, apply_edits, spans_within
from seqserve.translation.segment.masked_text import JOINER, InlineTag, MaskedText
from seqserve.translation.segment.placeholders import Placeholder, locate_placeholders

# From the first letter or digit of a span to its last.
_WORDS = regex.compile(rf"[\p{{L}}\p{{N}}](?s:.*[\p{{L}}\p{{M}}\p{{N}}])?{JOINER}*")


@dataclass(frozen=True)
class Sentence:
    """One span of a document. All offsets are the source's, unless a method says otherwise."""

    document: MaskedText
    start: int
    end: int
    model_text: str  # what the model reads
    edits: tuple[Edit, ...] = ()  # that turn the source's span into `model_text`
    placeholders: tuple[Placeholder, ...] = ()
    is_upper: bool = False  # the source is in capitals, and `model_text` is not
    tags: tuple[InlineTag, ...] = ()
    terms: tuple[Edit, ...] = ()  # of the glossary, each with its translation

    @classmethod
    def verbatim(cls, document: MaskedText, start: int) -> Self:
        """Return a sentence that the model reads exactly as it is, from `start` to its end."""
        return cls(document, start, len(document.source), document.source[start:])

    @property
    def source_text(self) -> str:
        """The sentence as the user sent it."""
        return self.document.source[self.start : self.end]

    @property
    def needs_restoring(self) -> bool:
        """False if the model's answer can go to the user exactly as it is."""
        return bool(self.edits or self.is_upper or self.terms or self.document.overlay.escapes)

    def inverse_edits(self) -> list[Edit]:
        """Return the edits that turn `model_text` back into `source_text`."""
        inverse, shift = [], -self.start
        for start, end, text in self.edits:
            original = self.document.source[start:end]
            inverse.append(Edit(start + shift, start + shift + len(text), original))
            shift += len(text) - (end - start)
        return inverse

    @cached_property
    def _model_offsets(self) -> OffsetMap:
        return OffsetMap(self.edits)

    @cached_property
    def _source_offsets(self) -> OffsetMap:
        return OffsetMap(self.inverse_edits())

    def to_model(self, offset: int, is_end: bool = False) -> int:
        """Return the offset in `model_text` that matches one in the source."""
        return self._model_offsets.offset(offset, is_end) - self.start

    def to_source(self, span: Span) -> Span:
        """Return the span of the source that matches one of `model_text`."""
        start, end = (self.start + offset for offset in self._source_offsets.span(*span))
        while self.document.masked.startswith(JOINER, end, self.end):  # the rest of a reference
            end += 1
        return start, end

    def model_span(self, part: Placeholder | Edit) -> Span:
        """Return where a placeholder or a term is in `model_text`, without spaces around it."""
        start, end = self.to_model(part.start), self.to_model(part.end, is_end=True)
        text = self.model_text[start:end]
        return end - len(text.lstrip()), start + len(text.rstrip())

    def locate_placeholders(self, answer: str) -> list[Span] | None:
        """Return where each placeholder is in the answer, or None unless each is there once.

        It is also None if two such as %s have changed places, since they would swap their values.
        """
        spans = locate_placeholders(self.placeholders, self.model_text, answer)
        if spans and (starts := self.document.overlay.positional):
            positional = [
                span
                for span, placeholder in zip(spans, self.placeholders, strict=True)
                if bisect_left(starts, placeholder.start) < bisect_left(starts, placeholder.end)
            ]
            return spans if positional == sorted(positional) else None
        return spans

    def restore(self, answer: str, language: str | None = None) -> str | None:
        """Return the answer in the user's form, or None unless each placeholder is in it once.

        This is for a sentence with no inline tags, which would need alignment to be placed.
        """
        if answer == self.model_text and not self.terms:
            return self.document.copied(self.start, self.end)
        edits = self.restoring_edits(answer, language)
        return None if edits is None else apply_edits(answer, edits)

    def restoring_edits(
        self, answer: str, language: str | None, tags: Sequence[tuple[int, InlineTag]] = ()
    ) -> list[Edit] | None:
        """Return the edits that put the answer in the user's form, or None as `restore` does.

        They restore capitals, escape markup, put back the protected spans, and insert each of
        `tags` at its offset in the answer.
        """
        spans = self.locate_placeholders(answer)
        if spans is None:
            return None
        edits: dict[int, Edit] = {}  # by their starts, so that a later kind replaces an earlier
        if self.is_upper:
            for offset, letter in enumerate(answer):
                edits[offset] = Edit(offset, offset + 1, _upper(letter, language))
        if escape := self.document.overlay.escape_at(self.start):
            edits |= {edit.start: edit for edit in escape.edits(answer)}
        for (start, end), placeholder in zip(spans, self.placeholders, strict=True):
            # The model was given spaces around the placeholder that the source may not have.
            left = len(answer[:start].rstrip()) if placeholder.joins_left else start
            right = len(answer) - len(answer[end:].lstrip()) if placeholder.joins_right else end
            for offset in (*range(left, start), *range(end, right)):
                edits[offset] = Edit(offset, offset + 1, "")
            for offset in range(start, end):
                edits.pop(offset, None)
            original = self.document.copied(placeholder.start, placeholder.end)
            edits[start] = Edit(start, end, original)
        insertions = [
            Edit(offset, offset, tag.replacement or self.document.copied(tag.start, tag.end))
            for offset, tag in tags
        ]
        return sorted([*insertions, *edits.values()], key=lambda edit: (edit.start, edit.end))

    def fragments(self) -> Iterator[Span]:
        """Yield the stretches of words between the sentence's placeholders and tags."""
        obstacles = [(placeholder.start, placeholder.end) for placeholder in self.placeholders]
        obstacles += [(tag.start, tag.end) for tag in self.tags]
        for start, end in gaps_between(sorted(obstacles), self.start, self.end):
            words = _WORDS.search(self.document.masked, start, end)
            if words and any(map(str.isalpha, words[0])):
                yield words.span()

    def between_fragments(self, start: int, end: int) -> str:
        """Return the text that goes between the translations of two fragments."""
        edits = spans_within(self.document.overlay.patches, start, end)
        for tag in spans_within(self.tags, start, end):
            if tag.replacement:
                edits.append(Edit(tag.start, tag.end, tag.replacement))
        return apply_edits(self.document.source, sorted(edits), start, end)


def gaps_between(spans: Sequence[Span], start: int, end: int) -> list[Span]:
    """Return the span before each of the sorted `spans`, from `start`, and the last, to `end`."""
    gap_starts = [start, *(span_end for _, span_end in spans)]
    gap_ends = [*(span_start for span_start, _ in spans), end]
    return list(zip(gap_starts, gap_ends, strict=True))


def _upper(letter: str, language: str | None) -> str:
    """In Azerbaijani and Turkish, the capital of i keeps its dot."""
    return "İ" if letter == "i" and language in ("az", "tr") else letter.upper()
