"""Translates an interface string: all its patterns as the blocks of one text, and then the whole.

That text is the message itself, with the text of each branch after it. Its sentences are the
instance's inner segments, and its one outer segment runs nothing: it puts the message together.
"""

from bisect import bisect_right
from functools import cached_property

from seqserve.contract.mention import Mention
from seqserve.port.port import Port
from seqserve.port.segment import Answer, Segment, join_answers
from seqserve.request.replies import Count, Unreadable, Warning_
from seqserve.text.gate import ModelInput
from seqserve.text.offsets import Span
from seqserve.translation.markup.builder import MARKUP_KEPT, MarkupBuilder, ParsedMarkup
from seqserve.translation.message.patterns import MessageParser, Pattern
from seqserve.translation.message.reader import describe, has_same_skeleton
from seqserve.translation.segment.edits import Edit, apply_edits, spans_within
from seqserve.translation.split import SentenceSegment
from seqserve.translation.translate import Translation

_BETWEEN_PATTERNS = "\n"
_ABOUT_THE_OUTPUT = ("cut", "unwritable")  # the pipeline adds these warnings to any segment


class MessageTranslation(Translation):
    """The handler of `text_format: message`."""

    _patterns: list[tuple[int, Pattern]]  # each with its offset in the parsed text

    def read_markup(self, text: str, start: int) -> tuple[str, ParsedMarkup]:
        options, task = self.plan.options, self.plan.task
        parser = MessageParser(
            source=task.source_code,
            target=task.target.bcp47 if task.target else None,
            is_printf=options.message_syntax == "printf",
        )
        self._patterns, offset = [], start
        for pattern in parser.parse(text[start:], options.plural_count).walk():
            self._patterns.append((offset, pattern))
            offset += len(pattern.text) + len(_BETWEEN_PATTERNS)
        texts = (pattern.text for _, pattern in self._patterns)
        builder = MarkupBuilder(text[:start] + _BETWEEN_PATTERNS.join(texts), start)
        describe(builder, self._patterns, options.message_syntax)
        return builder.source, builder.finish(ignores_line_breaks=False)

    def split(self, port: Port, mentions: list[Mention]) -> None:
        if self.split_for_memory(port):
            return
        self.inner_segments = [*self.segmenter(port, self.parsed, []).split()]
        whole = (0, self._message_length)
        self.segments = [Segment(input=ModelInput([], {}), span=whole, is_streamable=False)]

    async def answer(self, port: Port, segment: Segment) -> list[Answer]:
        if isinstance(segment, SentenceSegment):
            return await super().answer(port, segment)
        if not self.inner_segments and (remembered := self.answer_from_memory(port, segment.span)):
            return remembered
        sentences, self.inner_segments = self.inner_segments, []
        segment.input = ModelInput([id_ for part in sentences for id_ in part.input.ids], {})
        segment.warnings = [
            self._in_message(warning)
            for sentence in sentences
            for warning in sentence.warnings
            if warning["code"] not in _ABOUT_THE_OUTPUT
        ]
        candidates = range(len(sentences[0].answers) if sentences else 1)
        return [self._assemble(segment, sentences, candidate) for candidate in candidates]

    def answer_from_memory(self, port: Port, span: Span | None) -> list[Answer]:
        """The sentences of a plural's branch are not those that a memory has by themselves."""
        has_branches = len(self._patterns) > 1 and self.inner_segments
        return [] if has_branches else super().answer_from_memory(port, span)

    def _assemble(self, whole: Segment, sentences: list[Segment], candidate: int) -> Answer:
        """A pattern whose translation does not read back as it did keeps its source's text."""
        answers = [sentence.answers[candidate] for sentence in sentences]
        edits = [
            Edit(*sentence.span, answer.text)
            for sentence, answer in zip(sentences, answers, strict=True)
            if sentence.span
        ]
        text, is_printf = self.parsed.text, self.plan.options.message_syntax == "printf"
        # A pattern that is nothing but a term has no sentence, and a patch for its translation.
        in_sentences = {
            patch for edit in edits for patch in spans_within(text.overlay.patches, *edit[:2])
        }
        edits = sorted({*edits, *text.overlay.patches} - in_sentences)
        translations = {}
        for start, pattern in self._patterns:
            end = start + len(pattern.text)
            translation = apply_edits(text.source, spans_within(edits, start, end), start, end)
            if not has_same_skeleton(is_printf, pattern.text, translation):
                translation = pattern.text
                if candidate == 0:
                    kept = Warning_(code="markup_kept", message=MARKUP_KEPT, start=start, end=end)
                    whole.warnings.append(self._in_message(kept))
            translations[pattern] = translation
        joined = join_answers([""] * (len(answers) + 1), answers)
        return Answer(self._patterns[0][1].assemble(translations.__getitem__), joined.output)

    def gaps(self) -> list[str]:
        return ["", ""]

    def merge_segments(self) -> None:
        """There is only one."""

    @property
    def reports_segments(self) -> bool:
        return False

    def text_to_annotate(self, field: str) -> str:
        return super().text_to_annotate(field)[: len(self.fields[field])]

    def find_unreadable(self, port: Port) -> list[Unreadable]:
        stretches = {}
        for stretch in super().find_unreadable(port):
            stretch["start"], stretch["end"] = self._span_in_message(
                stretch["start"], stretch["end"]
            )
            stretches[stretch["start"]] = stretch
        return [stretches[start] for start in sorted(stretches)]

    def add_to_count(self, count: Count) -> None:
        super().add_to_count(count)
        for span in (*count.get("protected", ()), *count.get("terms", ())):
            span["start"], span["end"] = self._span_in_message(span["start"], span["end"])

    @cached_property
    def _message_length(self) -> int:
        return len(self.fields[self.parsed.field_name])

    def _in_message(self, warning: Warning_) -> Warning_:
        if "start" in warning:
            span = self._span_in_message(warning["start"], warning["end"])
            warning["start"], warning["end"] = span
        return warning

    def _span_in_message(self, start: int, end: int) -> Span:
        index = max(0, bisect_right(self._patterns, start, key=lambda entry: entry[0]) - 1)
        offset, pattern = self._patterns[index]
        shift = self._patterns[0][0] + pattern.start - offset
        return start + shift, min(end + shift, self._message_length)
