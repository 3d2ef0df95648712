"""The state of one instance's translation, and what the pipeline and the reply learn from it."""

import re
from bisect import bisect_left, bisect_right, insort
from typing import cast

import regex

from seqserve.contract.mention import Mention
from seqserve.port.handler import Handler, find_unreadable
from seqserve.port.port import Port
from seqserve.port.segment import Segment
from seqserve.request.replies import (
    Count,
    MemoryMatch,
    Prediction,
    Span,
    Term,
    Unreadable,
    WordPair,
)
from seqserve.text.gate import ModelInput
from seqserve.text.prompt import Fields
from seqserve.text.unreadable import merge_stretches
from seqserve.translation.languages.source import assumed_warning
from seqserve.translation.options import TranslationPlan
from seqserve.translation.parse import ParsedText
from seqserve.translation.profile import Profile
from seqserve.translation.segment.edits import Edit, spans_within
from seqserve.translation.segment.masked_text import JOINER, Mask
from seqserve.translation.segment.sentence import Sentence, gaps_between
from seqserve.translation.split import Segmenter, SentenceSegment
from seqserve.translation.translator import Translator
from seqserve.workers.helpers import Helper

_LINE = regex.compile(r"[^\n\f]+")
_PARAGRAPH = re.compile(r"\n\r?\n[^\W\d_]")
_ELEMENT_WITH_TEXT = re.compile(
    r"(?i)<(?:p|li|td|th|h\d|div|dd|dt)(?:\s[^<>]{0,500})?>\s{0,80}[^\W\d_]"
)
_BLOCK_WITH_TEXT = {"html": _ELEMENT_WITH_TEXT, "markdown": _PARAGRAPH, "plain": _PARAGRAPH}


class DocumentHandler(Handler):
    """A handler whose segments are spans of a parsed text. `Translation` adds the steps."""

    parsed: ParsedText  # once `parse` has run

    def __init__(
        self, fields: Fields, plan: TranslationPlan, translator: Translator, pattern_helper: Helper
    ) -> None:
        super().__init__(fields)
        self.plan, self.translator = plan, translator
        self.pattern_helper = pattern_helper
        self.profile: Profile | None = None
        self.typical_coverage = 0.0
        self.memory_matches: list[MemoryMatch] = []
        self.style = plan.style
        self.is_slow = bool(plan.glossary)
        self.detected_language = plan.task.detected_language
        if plan.task.is_source_assumed and self.detected_language:
            self.warnings = [assumed_warning(self.detected_language)]

    def segmenter(self, port: Port, parsed: ParsedText, mentions: list[Mention]) -> Segmenter:
        """Return what makes the segments of the text, or of its attributes."""
        return Segmenter(
            port=port,
            plan=self.plan,
            profile=self.profile,
            fields=self.fields,
            mentions=mentions,
            parsed=parsed,
            typical_coverage=self.typical_coverage,
            max_beams=self.translator.max_beams,
            has_memory=bool(self.translator.memories and self.plan.options.protect),
        )

    def evident_segments(self) -> int:
        pattern = _BLOCK_WITH_TEXT.get(self.plan.options.text_format)
        if not pattern or self.plan.options.split != "sentences":
            return 1
        return sum(len(pattern.findall(text)) for text in self.fields.values())

    def min_segments(self, port: Port) -> int:
        if self.plan.options.split != "sentences":
            return 1
        return self.segmenter(port, self.parsed, []).count_sentences()

    # Putting the answer together

    def set_attributes(self, segments: list[SentenceSegment]) -> None:
        """Take the segments of the attributes' values, which run before the text's own."""
        assert self.parsed.attributes is not None
        self.inner_segments = [*segments]
        # A value that is nothing but a term has no segment, so its translation is written now.
        terms = self.parsed.attributes.text.overlay.patches
        in_segments: set[Edit] = set()
        for segment in segments:
            in_segments.update(spans_within(terms, segment.sentence.start, segment.sentence.end))
        patches = self.parsed.text.overlay.patches
        patches[:] = sorted({*patches, *terms} - in_segments)

    def write_attribute(self, sentence: Sentence, translation: str) -> None:
        """Put a value's translation into its tag, so that it goes wherever the tag does."""
        insort(self.parsed.text.overlay.patches, Edit(sentence.start, sentence.end, translation))

    def gaps(self) -> list[str]:
        if self.plan.is_verbatim:
            return super().gaps()
        if self.plan.options.split == "chunks":
            return ["", *["\n\n"] * (len(self.segments) - 1), ""]
        text = self.parsed.text
        spans = [segment.span for segment in self.segments if segment.span]
        gap_spans = gaps_between(spans, self.parsed.start, len(text.source))
        return [text.copied(start, end) for start, end in gap_spans]

    def merge_segments(self) -> None:
        """Make the answered segments into one, whose answer is the whole text's."""
        segments = [*self.segments, *self.inner_segments]
        ids = [token for segment in segments for token in segment.input.ids]
        merged = Segment(
            input=ModelInput(ids, self.truncated()),
            span=(0, len(self.parsed.text.source)),
            answers=[self.joined_answer()],
            warnings=[warning for segment in segments for warning in segment.warnings],
        )
        self.segments, self.inner_segments = [merged], []

    @property
    def is_whole(self) -> bool:
        return len(self.segments) == 1 and self.segments[0].is_streamable and not any(self.gaps())

    # Describing the text

    @property
    def reports_segments(self) -> bool:
        """True if it was split into several, or if the caller asked for a split by name."""
        is_of_interest = len(self.segments) > 1 or not self.plan.is_split_by_default
        return self.plan.options.split != "off" and is_of_interest

    def text_to_annotate(self, field: str) -> str:
        if field == self.parsed.field_name and self.plan.has_markup:
            return self.parsed.plain.replace("\f", "\n").replace(JOINER, " ")
        return self.fields[field]

    def find_unreadable(self, port: Port) -> list[Unreadable]:
        unreadable = []
        for field, text in self.fields.items():
            if field != self.parsed.field_name:
                unreadable += find_unreadable(port, field, text, self.segments)
                continue
            in_field = self._unreadable_in(port, self.parsed, self.segments)
            if self.parsed.attributes:
                in_field += self._unreadable_in(port, self.parsed.attributes, self.inner_segments)
            unreadable += sorted(in_field, key=lambda stretch: stretch["start"])
        return unreadable

    def _unreadable_in(
        self, port: Port, parsed: ParsedText, segments: list[Segment]
    ) -> list[Unreadable]:
        if self.plan.options.protect:
            return _untranslatable_lines(parsed)
        text = parsed.plain if self.plan.has_markup else parsed.text.source
        return find_unreadable(port, parsed.field_name, text, [*segments, *self.inner_segments])

    def add_to_prediction(self, prediction: Prediction) -> None:
        if self.detected_language:
            prediction["detected_language"] = self.detected_language
        if self.memory_matches:
            prediction["from_memory"] = sorted(
                self.memory_matches, key=lambda match: match["start"]
            )
        if self.plan.options.alignment:
            self._add_alignment(prediction)

    def _add_alignment(self, prediction: Prediction) -> None:
        """Add the links between words, and give each entity the span of its translation."""
        answer_length = len(prediction["answer"])  # which a stop string may have shortened
        links = sorted(
            link for link in self.joined_answer().links if link.answer_end <= answer_length
        )
        prediction["alignment"] = [cast(WordPair, link._asdict()) for link in links]
        for entity in prediction["entities"]:
            first = bisect_right(links, entity["start"], key=lambda link: link.end)
            last = bisect_left(links, entity["end"], key=lambda link: link.start)
            if first < last and entity["field"] == self.parsed.field_name:
                entity["answer_start"] = min(link.answer_start for link in links[first:last])
                entity["answer_end"] = max(link.answer_end for link in links[first:last])

    def count_segments(self, count: Count, segments: list[Segment]) -> None:
        """Add to a reply of `:count` how many pieces the text has, and where they are."""
        field = self.parsed.field_name
        spans = [segment.span for segment in segments if segment.span]
        count["pieces"] = len(segments)
        count["segments"] = [Span(field=field, start=start, end=end) for start, end in spans]
        if instruction := self.plan.task.typed_instruction:
            count["instruction"] = instruction

    def add_to_count(self, count: Count) -> None:
        field, terms = self.parsed.field_name, self.parsed.terms
        if self.reports_segments:
            self.count_segments(count, self.segments)
        term_starts = {term.start for term in terms}
        protected = [
            Span(field=field, start=span.start, end=span.end)
            for span in self.parsed.protected
            if span.mask is not Mask.BLOCK and span.start not in term_starts
        ]
        if protected:
            count["protected"] = protected
        if terms:
            count["terms"] = [
                Term(field=field, start=start, end=end, translation=translation)
                for start, end, translation in terms
            ]


def _untranslatable_lines(parsed: ParsedText) -> list[Unreadable]:
    """Return the unreadable words of each line that is mostly made of them.

    Such words are protected, so they are not lost. But a line that has over twice as many letters
    in them as outside them was not really translated.
    """
    source = parsed.text.source
    words = [(span.start, span.end) for span in parsed.protected if span.is_unreadable]
    if not words:
        return []
    unreadable = []
    for line in _LINE.finditer(parsed.text.masked):
        in_line = words[bisect_left(words, (line.start(),)) : bisect_left(words, (line.end(),))]
        unread_letters = sum(_count_letters(source[start:end]) for start, end in in_line)
        if unread_letters > 2 * _count_letters(line[0]):
            unreadable += merge_stretches(parsed.field_name, source, in_line)
    return unreadable


def _count_letters(text: str) -> int:
    return sum(map(str.isalpha, text))
