"""The annotator's step: a batch of texts, or of pieces of long ones."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass, field, replace
from typing import Any, Callable, Collection, List, Protocol, Sequence

from seqserve.contract.mention import Mention
from seqserve.contract.messages import Done, Lane, Message, Run
from seqserve.workers.turns import Turns

BATCH_TEXTS = 32
BATCH_CHARS = 4000
GROWTH = 0.125  # texts, for each full batch that passes after running out of memory


Link = Callable[[str, List[Mention]], List[Mention]]  # from all that was found in a whole text


class Annotator(Protocol):
    def annotate(self, texts: list[str]) -> Sequence[Sequence[Mention]]: ...


@dataclass
class _Reading:
    job: int
    text: str
    lane: Lane
    done: int = 0  # mentions that start before this have been found
    mentions: list[Mention] = field(default_factory=list)


class AnnotateEngine:
    """With `piece_chars`, a long text is read a piece a step, so that short ones pass it."""

    def __init__(
        self,
        annotator: Annotator,
        piece_chars: int | None,
        margin_chars: int,
        link: Link | None = None,
    ) -> None:
        self.headway = 0
        self._link = link
        self._annotator = annotator
        self._piece_chars = piece_chars
        self._margin_chars = margin_chars
        self._readings: dict[int, _Reading] = {}
        self._queue: Turns[int] = Turns()
        self._batch: list[int] = []
        self._batch_texts: float = BATCH_TEXTS

    @property
    def batch(self) -> Collection[int]:
        return self._batch

    def add(self, job: Run) -> None:
        self._readings[job.job] = _Reading(job.job, job.payload.text, job.lane)
        self._queue.add(job.job, job.lane)

    def remove(self, job: int) -> None:
        del self._readings[job]
        self._queue.discard(job)

    def shrink(self) -> None:
        self._batch_texts = max(1, len(self._batch) // 2)

    def step(self) -> list[Message]:
        pieces = self._take()
        self._batch = [reading.job for reading, _, _ in pieces]
        texts = [reading.text[start : end + self._margin_chars] for reading, start, end in pieces]
        found = self._annotator.annotate(texts)
        if len(found) != len(texts):
            raise ValueError("annotate() must return one list for each text")
        outputs: list[Message] = []
        for (reading, start, end), text, mentions in zip(pieces, texts, found):
            _keep(reading, [_checked(mention, text) for mention in mentions], start, end)
            if end < len(reading.text):
                self._queue.add(reading.job, reading.lane)
            else:
                link = self._link or (lambda _, mentions: mentions)
                outputs.append(Done(reading.job, link(reading.text, reading.mentions)))
        self.headway += len(pieces)
        if len(pieces) == int(self._batch_texts):  # memory may have been short only for a while
            self._batch_texts = min(BATCH_TEXTS, self._batch_texts + GROWTH)
        return outputs

    def _take(self) -> list[tuple[_Reading, int, int]]:
        """Each with the start of the text to show, and the end of the part to keep mentions of."""
        pieces: list[tuple[_Reading, int, int]] = []
        chars = 0
        while self._queue and len(pieces) < int(self._batch_texts) and chars < BATCH_CHARS:
            reading = self._readings[next(self._queue.heads())]
            self._queue.take(reading.job)
            end = min(len(reading.text), reading.done + (self._piece_chars or len(reading.text)))
            pieces.append((reading, max(0, reading.done - self._margin_chars), end))
            chars += end - reading.done
        return pieces


def _keep(reading: _Reading, mentions: list[Mention], start: int, end: int) -> None:
    first = max(reading.done, reading.mentions[-1].end if reading.mentions else 0)
    moved = (replace(m, start=m.start + start, end=m.end + start) for m in mentions)
    kept = [mention for mention in moved if first <= mention.start < end]
    reading.mentions += sorted(kept, key=lambda mention: (mention.start, -mention.end))
    reading.done = end


def _checked(mention: Any, text: str) -> Mention:
    """In plain types, whatever a custom annotator used."""
    start, end = operator.index(mention.start), operator.index(mention.end)
    if not 0 <= start < end <= len(text):
        raise ValueError("a mention lies outside its text")
    types = [mention.types] if isinstance(mention.types, str) else mention.types
    probability = float(mention.probability)
    if math.isnan(probability):
        raise FloatingPointError("a mention's probability is NaN")
    if not 0 <= probability <= 1.001:
        raise ValueError("a mention's probability is not between 0 and 1")
    id_, title = (None if value is None else _text(value) for value in (mention.id, mention.title))
    return Mention(start, end, id_, title, tuple(map(_text, types)), probability)


def _text(value: object) -> str:
    return str(value).encode(errors="replace").decode()
