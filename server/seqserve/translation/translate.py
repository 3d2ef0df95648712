"""The whole flow of one instance's translation. The pipeline calls these steps in their order."""

import asyncio

from seqserve.contract.mention import Mention
from seqserve.port.port import Port
from seqserve.port.segment import Answer, Segment
from seqserve.text.languages import tag_of
from seqserve.translation.check.retry import translate_checked
from seqserve.translation.document import DocumentHandler
from seqserve.translation.languages.source import other_language
from seqserve.translation.parse import parse_instance_text
from seqserve.translation.segment.patterns import find_matches
from seqserve.translation.split import SentenceSegment


class Translation(DocumentHandler):
    """Parses a text once, has the model translate plain sentences, and puts the rest back."""

    def parse(self, port: Port) -> None:
        """Mask the text's markup, what must stay as it is, and the glossary's terms."""
        self.parsed = parse_instance_text(port, self.plan, self.fields)

    async def probe(self, port: Port) -> None:
        """Protect what the caller's patterns match, refuse a pair that the model lacks, and get
        the model's profile if this text needs it."""
        if self.plan.patterns and self.plan.options.protect:
            matches = await find_matches(
                self.pattern_helper, self.plan.patterns, self.parsed.readable
            )
            if any(matches.values()):
                self.parsed = await asyncio.to_thread(
                    parse_instance_text, port, self.plan, self.fields, matches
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
        self.segments = [*self.segmenter(port, self.parsed, mentions).split()]
        if self.parsed.attributes:
            self.set_attributes(self.segmenter(port, self.parsed.attributes, []).split())

    async def answer(self, port: Port, segment: Segment) -> list[Answer]:
        """Translate one sentence, restore its placeholders, tags and terms, and check it."""
        assert isinstance(segment, SentenceSegment)
        translation = await translate_checked(port, segment)
        segment.warnings += translation.verdict.warnings + translation.term_warnings
        detected, text = self.detected_language, segment.sentence.model_text
        if detected and (other := other_language(text, detected)):
            names = tag_of(other).name, tag_of(detected).name
            message = "This seems to be in {}, and was taken for {} like the rest.".format(*names)
            segment.warnings.append(segment.warning("language_assumed", message))
        if segment.segmenter.parsed is self.parsed.attributes:
            self.write_attribute(segment.sentence, translation.answers[0].text)
        return translation.answers
