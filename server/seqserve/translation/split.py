"""Splits a parsed text into segments, each of which has passed the length gate."""

from bisect import bisect_left
from dataclasses import dataclass, replace

import regex

from seqserve.contract.mention import Mention
from seqserve.port.port import Port
from seqserve.port.segment import Segment
from seqserve.request.errors import InputTooLongError
from seqserve.text.offsets import Span
from seqserve.text.prompt import Fields
from seqserve.translation.options import TranslationPlan
from seqserve.translation.parse import ParsedText
from seqserve.translation.profile import Profile
from seqserve.translation.segment.masked_text import JOINER, PLACEHOLDER_MASKS, Mask
from seqserve.translation.segment.normalize import include_edge_tags, normalize
from seqserve.translation.segment.placeholders import PLACEHOLDER_FORMATS
from seqserve.translation.segment.sentence import Sentence
from seqserve.translation.segment.splitter import Splitter, trim

MAX_SENTENCE_TOKENS = 160  # Translators have seen few longer ones, and drop their last clauses.
_PROTECTED_SPAN = regex.compile(f"[{PLACEHOLDER_MASKS}]+")
_DROP_UNREAD = str.maketrans("", "", Mask.INLINE_TAG + JOINER)


@dataclass(kw_only=True)
class SentenceSegment(Segment):
    """A segment with the sentence that its input was made from."""

    sentence: Sentence
    segmenter: "Segmenter"  # which can make other segments of the same text, for another try
    needs_alignment: bool = False  # of its words, to place its tags and terms or for the caller
    # The same sentence with its terms' translations written in, if `sentence` is without them.
    with_terms: Sentence | None = None


@dataclass(frozen=True, kw_only=True)
class Segmenter:
    """Makes the segments of one parsed text."""

    port: Port
    plan: TranslationPlan
    profile: Profile | None  # None if the text has no need of it
    fields: Fields
    mentions: list[Mention]  # to be written into the model's input
    parsed: ParsedText
    typical_coverage: float = 0.0  # which the check needs. It is 0 if answers are not tried again.
    max_beams: int = 1
    has_memory: bool = False  # so a sentence may get its answer from elsewhere
    beams: int | None = None  # for another try

    def split(self) -> list[SentenceSegment]:
        """Return the text's segments, in order. Raises RequestError if the gate refuses one."""
        if self.plan.is_verbatim:
            whole = self.segment_for(Sentence.verbatim(self.parsed.text, self.parsed.start))
            whole.span = None
            return [whole]
        return [self.first_try(span) for span in self._spans()]

    def count_sentences(self) -> int:
        """Return the number of sentences, before any is cut to fit the model."""
        return len(self._splitter().whole_sentences())

    def sentence_at(self, span: Span, attempt: int = 0, injects_terms: bool = True) -> Sentence:
        """Return the sentence at a span. Each later `attempt` has another format of placeholder."""
        formats = self.profile.placeholder_formats if self.profile else PLACEHOLDER_FORMATS
        return normalize(
            self.parsed.text,
            span,
            formats[attempt] if self.plan.uses_placeholders else None,
            numbers_for_counts=attempt == 0,
            injects_terms=injects_terms,
        )

    def segment_for(self, sentence: Sentence) -> SentenceSegment:
        """Return the segment that runs a sentence. Raises RequestError if the gate refuses it."""
        fields, mentions = self.fields_for(sentence)
        needs_alignment = bool(self.plan.options.alignment or sentence.tags or sentence.terms)
        needs_attention = needs_alignment or self.typical_coverage
        return SentenceSegment(
            input=self.port.admit(fields, mentions),
            span=(sentence.start, sentence.end),
            heads=list(self.profile.heads) if needs_attention and self.profile else None,
            beams=self.beams,
            # A stream must not send what another try could take back.
            is_streamable=not (
                sentence.needs_restoring or self.typical_coverage or self.has_memory
            ),
            needs_alignment=needs_alignment and bool(self.profile),
            sentence=sentence,
            segmenter=self,
        )

    def fields_for(self, sentence: Sentence) -> tuple[Fields, list[Mention]]:
        """Return the instance's fields and mentions as if it had only this sentence."""
        if self.plan.is_verbatim:
            return self.fields, self.mentions
        name, instruction = self.parsed.field_name, self.plan.task.instruction
        fields = self.fields | {name: instruction + sentence.model_text}
        if not self.mentions or self.port.gate.rules.utterance(self.fields) != name:
            return fields, self.mentions
        first = bisect_left(self.mentions, sentence.start, key=lambda mention: mention.start)
        last = bisect_left(self.mentions, sentence.end, key=lambda mention: mention.start)
        return fields, [
            replace(
                mention,
                start=len(instruction) + sentence.to_model(mention.start),
                end=len(instruction) + sentence.to_model(mention.end, is_end=True),
            )
            for mention in self.mentions[first:last]
            if mention.end <= sentence.end
        ]

    def _spans(self) -> list[Span]:
        text, split = self.parsed.text, self.plan.options.split
        if split == "sentences":
            spans = list(self._splitter().sentences())
        elif split in ("chunks", "merge"):
            spans = self._splitter().chunks()
        elif self.plan.has_markup:  # each block runs by itself, even with no splitting
            spans = self._splitter().lines()
        else:
            whole = trim(text.masked, 0, len(text.masked))
            spans = [whole] if whole else []
        if self.plan.has_markup:
            return [include_edge_tags(text, span) for span in spans]
        return spans

    def first_try(self, span: Span) -> SentenceSegment:
        """Return the segment to run first, which leaves any terms in the source's own words.

        The model translates best from those, and often knows a term's translation already.
        """
        with_terms = self.segment_for(self.sentence_at(span))
        if not with_terms.sentence.terms or self.plan.scores_a_target:
            return with_terms
        try:
            unconstrained = self.segment_for(self.sentence_at(span, injects_terms=False))
        except InputTooLongError:
            return with_terms
        model_input = unconstrained.input
        if model_input.truncated or self.port.gate.tokenizer.unknown_id in model_input.ids:
            return with_terms
        unconstrained.with_terms = with_terms.sentence
        return unconstrained

    def _splitter(self) -> Splitter:
        gate = self.port.gate

        def count_tokens(masked: str) -> int:
            text = _PROTECTED_SPAN.sub("X1", masked.translate(_DROP_UNREAD))
            return len(gate.tokenizer.encode_plain(text).ids)

        def excess_tokens(span: Span) -> int:
            fields, mentions = self.fields_for(self.sentence_at(span))
            return len(gate.encode(fields, mentions).ids) - limit

        # The prompt's tokens are those of an input whose text is a single token, less that one.
        one_token = self.fields | {self.parsed.field_name: self.plan.task.instruction + "a"}
        prompt_tokens = len(self.port.admit(one_token, []).ids) - 1
        limit = gate.limit
        if self.plan.options.check and self.plan.options.split == "sentences":
            limit = min(limit, prompt_tokens + MAX_SENTENCE_TOKENS)
        return Splitter(
            masked=self.parsed.text.masked,
            language=self.plan.task.source_code or "en",
            count_tokens=count_tokens,
            max_tokens=limit - prompt_tokens,
            excess_tokens=excess_tokens,
        )
