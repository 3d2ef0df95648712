"""The whole flow of one instance's translation. The pipeline calls these steps in their order."""

import asyncio
from dataclasses import replace

from seqserve.contract.generation import Output
from seqserve.contract.mention import Mention
from seqserve.port.port import Port
from seqserve.port.segment import Answer, Segment
from seqserve.request.replies import MemoryMatch
from seqserve.text.gate import ModelInput
from seqserve.text.languages import tag_of
from seqserve.text.offsets import Span
from seqserve.translation.check.retry import translate_checked
from seqserve.translation.document import DocumentHandler
from seqserve.translation.languages.source import other_language
from seqserve.translation.markup import ElementRules, ParsedMarkup, parse_markup
from seqserve.translation.markup.builder import MARKUP_KEPT
from seqserve.translation.memory import fits
from seqserve.translation.parse import parse_instance_text
from seqserve.translation.segment.patterns import find_matches
from seqserve.translation.split import SentenceSegment
from seqserve.translation.targets import as_model_answers


class Translation(DocumentHandler):
    """Parses a text once, has the model translate plain sentences, and puts the rest back."""

    def parse(self, port: Port) -> None:
        """Mask the text's markup, what must stay as it is, and the glossary's terms."""
        self.parsed = parse_instance_text(port, self.plan, self.fields, self.read_markup)

    def read_markup(self, text: str, start: int) -> tuple[str, ParsedMarkup]:
        """Return the text that is translated, and its markup. Raises MarkupError."""
        options, task = self.plan.options, self.plan.task
        rules = ElementRules(
            ignored=options.ignore_tags or (),
            splitting=options.splitting_tags or (),
            non_splitting=options.non_splitting_tags or (),
            source_language=task.source_code,
            target_language=task.target.bcp47 if task.target else None,
        )
        return text, parse_markup(text, options.text_format, rules, start)

    async def probe(self, port: Port) -> None:
        """Protect what the caller's patterns match, refuse a pair that the model lacks, and get
        the model's profile if this text needs it."""
        if self.plan.patterns and self.plan.options.protect:
            matches = await find_matches(
                self.pattern_helper, self.plan.patterns, self.parsed.readable
            )
            if any(matches.values()):
                self.parsed = await asyncio.to_thread(
                    parse_instance_text, port, self.plan, self.fields, self.read_markup, matches
                )
        await self.translator.check_pair(self.plan.task, self.plan.adapter)
        options = self.plan.options
        if self.parsed.needs_profile or options.alignment or options.check:
            self.profile = await self.translator.profile()
        if options.check:
            task, adapter = self.plan.task, self.plan.adapter
            self.typical_coverage = await self.translator.typical_coverage(task, adapter)

    def split(self, port: Port, mentions: list[Mention]) -> None:
        """Make a segment of each sentence, and of each attribute's value, such as an alt text."""
        if self.split_for_memory(port):
            return
        self.segments = [*self.segmenter(port, self.parsed, mentions).split()]
        if self.parsed.attributes:
            self.set_attributes(self.segmenter(port, self.parsed.attributes, []).split())

    def segment_targets(self, port: Port, target: str) -> list[tuple[Segment, str]]:
        """Return each sentence's segment, with that sentence of a person's translation."""
        if self.plan.is_verbatim or not self.plan.task.translates:
            return super().segment_targets(port, target)
        task = self.plan.task
        fields = self.fields | {self.parsed.field_name: task.typed_instruction + target}
        plan = replace(self.plan, task=replace(task, source=task.target), glossary=None)
        reference = type(self)(fields, plan, self.translator, self.pattern_helper)
        reference.profile = self.profile
        reference.parse(port)
        sources, translations = (
            handler.segmenter(port, handler.parsed, []).split() for handler in (self, reference)
        )
        answers = as_model_answers(
            [segment.sentence for segment in sources],
            [segment.sentence for segment in translations],
        )
        # The text's own segments also have its entities, if the model reads those.
        are_sentences = all(isinstance(segment, SentenceSegment) for segment in self.segments)
        segments = self.segments if are_sentences else [*sources]
        return list(zip(segments, answers, strict=True))

    def split_for_memory(self, port: Port) -> bool:
        """If a memory has the whole text, make that one segment, which runs nothing."""
        whole = (self.parsed.start, len(self.fields[self.parsed.field_name]))
        if not self._recall(port, whole):
            return False
        self.segments = [Segment(input=ModelInput([], {}), span=whole, is_streamable=False)]
        return True

    def answer_from_memory(self, port: Port, span: Span | None) -> list[Answer]:
        """Return the translation that a memory has for this span of the text, or nothing."""
        if not span or not (match := self._recall(port, span)):
            return []
        self.memory_matches.append(MemoryMatch(start=span[0], end=span[1], memory=match[0]))
        return [Answer(match[1], Output([], [], "stop"))]

    def _recall(self, port: Port, span: Span) -> tuple[str, str] | None:
        """Return a memory's name and its translation. Samples and alignments need the model."""
        options, task = self.plan.options, self.plan.task
        if not (task.target and options.protect and port.beams) or options.alignment:
            return None
        for memory in self.translator.memories:
            text, count = self.fields[self.parsed.field_name][slice(*span)], options.plural_count
            translation = memory.find(text.strip(), count, task.source, task.target)
            if translation and fits(
                text.strip(), translation, options.text_format, count is not None
            ):
                return memory.name, text.replace(text.strip(), translation, 1)
        return None

    async def answer(self, port: Port, segment: Segment) -> list[Answer]:
        """Translate one sentence, restore its placeholders, tags and terms, and check it."""
        is_text = (
            not isinstance(segment, SentenceSegment) or segment.segmenter.parsed is self.parsed
        )
        if is_text and (remembered := self.answer_from_memory(port, segment.span)):
            return remembered
        assert isinstance(segment, SentenceSegment)
        translation = await translate_checked(port, segment)
        answers = [_valid(segment, answer) for answer in translation.answers]
        if answers[0] is translation.answers[0]:
            segment.warnings += translation.verdict.warnings + translation.term_warnings
        else:
            segment.warnings.append(segment.warning("markup_kept", MARKUP_KEPT))
        detected, text = self.detected_language, segment.sentence.model_text
        if detected and (other := other_language(text, detected)):
            names = tag_of(other).name, tag_of(detected).name
            message = "This seems to be in {}, and was taken for {} like the rest.".format(*names)
            segment.warnings.append(segment.warning("language_assumed", message))
        if segment.segmenter.parsed is self.parsed.attributes:
            self.write_attribute(segment.sentence, answers[0].text)
        return answers


def _valid(segment: SentenceSegment, answer: Answer) -> Answer:
    """Return the answer if it reads back with its sentence's markup, and else the sentence."""
    sentence, document = segment.sentence, segment.sentence.document
    if document.overlay.has_same_markup(sentence.source_text, answer.text):
        return answer
    return Answer(document.copied(sentence.start, sentence.end), answer.output)
