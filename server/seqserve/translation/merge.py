"""`split: merge` gives one answer to a text of any length.

The text is cut into chunks that fit the model, and each is answered. Their answers, joined as
paragraphs, are then the text of the next round, until a text fits whole. Each round is shorter than
the last by a fixed share at least, so the work grows in proportion to the text.
"""

import asyncio
from dataclasses import replace
from functools import partial

from seqserve.concurrency import gather_or_cancel
from seqserve.contract.mention import Mention
from seqserve.port.port import Port
from seqserve.port.segment import Answer, Segment
from seqserve.request.errors import InvalidRequestError
from seqserve.request.replies import Count
from seqserve.text.gate import ModelInput
from seqserve.translation.parse import parse_instance_text
from seqserve.translation.split import SentenceSegment
from seqserve.translation.translate import Translation

MAX_SHARE_KEPT = 0.9  # of a round's input tokens, in the next round's
CHUNKS_AT_ONCE = 32  # of a later round. The pipeline paces those of the first.


class MergedSummary(Translation):
    """Its chunks are inner segments. Its one segment gets its input once they are answered."""

    def split(self, port: Port, mentions: list[Mention]) -> None:
        """Make the chunks, unless the text fits whole."""
        chunks: list[Segment] = [*self.segmenter(port, self.parsed, mentions).split()]
        if len(chunks) > 1:
            self.inner_segments, self.segments = chunks, [Segment(input=ModelInput([], {}))]
        else:
            self.inner_segments, self.segments = [], chunks

    async def answer(self, port: Port, segment: Segment) -> list[Answer]:
        """Answer a chunk, or run the later rounds and return the last one's answers."""
        if isinstance(segment, SentenceSegment):
            return await port.generate(segment)
        chunks = self.inner_segments
        if not all(chunk.answers for chunk in chunks):  # the instance has its error already
            return []
        while len(chunks := await self._next_round(port, chunks)) > 1:
            for start in range(0, len(chunks), CHUNKS_AT_ONCE):
                group = chunks[start : start + CHUNKS_AT_ONCE]
                await gather_or_cancel(map(partial(_answer_chunk, port), group))
            self.inner_segments = [*self.inner_segments, *chunks]
        segment.input = chunks[0].input
        return await port.generate(segment)

    async def _next_round(self, port: Port, chunks: list[Segment]) -> list[Segment]:
        """Return the chunks of these chunks' answers. Raises RequestError if they are no fewer."""
        answers = "\n\n".join(chunk.answers[0].text for chunk in chunks).strip()
        text = self.plan.task.typed_instruction + (answers or ".")
        fields = self.fields | {self.parsed.field_name: text}

        def split() -> list[Segment]:
            parsed = parse_instance_text(port, self.plan, fields, self.read_markup)
            return [*replace(self.segmenter(port, parsed, []), fields=fields).split()]

        next_chunks = await asyncio.to_thread(split)
        if len(next_chunks) > 1 and _tokens(next_chunks) > MAX_SHARE_KEPT * _tokens(chunks):
            raise InvalidRequestError.about(
                port.instance,
                "cannot be merged, as the answers to its chunks are about as long as the chunks. "
                "Ask for a summary, or lower max_new_tokens.",
                [{"field": "parameters.split"}],
            )
        return next_chunks

    def gaps(self) -> list[str]:
        return [""] * (len(self.segments) + 1)

    @property
    def reports_segments(self) -> bool:
        return False

    def add_to_count(self, count: Count) -> None:
        self.count_segments(count, self.inner_segments or self.segments)


async def _answer_chunk(port: Port, chunk: Segment) -> None:
    chunk.answers = await port.generate(chunk)


def _tokens(chunks: list[Segment]) -> int:
    return sum(len(chunk.input.ids) for chunk in chunks)
