"""Feeds a worker's jobs to an annotator, one batch in each step.

A long text is annotated a piece at a time, and goes to the back of the queue after each piece, so
that short texts pass it. The annotator sees a margin of context on both sides of a piece, but only
the mentions that start inside the piece are kept. Once a text is finished, it is linked as a whole,
and the operator's own annotators read it.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Callable, Collection, List, NamedTuple, Sequence

from seqserve.contract.annotation import AnnotateResult
from seqserve.contract.mention import Mention
from seqserve.contract.messages import Done, Lane, RunJob, WorkerMessage
from seqserve.stages.annotate.annotator import Annotator, SuspiciousAnnotator, checked_mentions
from seqserve.stages.annotate.custom import AnnotatorChain
from seqserve.workers.turns import FairQueue

MAX_BATCH_TEXTS = 32
FULL_BATCH_CHARS = 4000  # a batch takes no more pieces once it has this many characters
BATCH_GROWTH = 0.125  # texts, for each full batch that succeeds after running out of memory

# Takes a whole text and all the mentions that the annotator found in it, and returns the result.
LinkFunction = Callable[[str, List[Mention]], List[Mention]]


@dataclass
class _PendingText:
    """A job's text, and what has been found in it so far."""

    job_id: int
    text: str
    lane: Lane
    is_for_redaction: bool
    annotated_up_to: int = 0  # every mention that starts before this offset has been found
    mentions: list[Mention] = field(default_factory=list)
    suspects: list[Mention] = field(default_factory=list)  # only for redaction

    def add_suspects(self, piece: _TextPiece, suspects: list[Mention]) -> None:
        """Keep the suspects that reach into the piece. Call this before `add_piece`."""
        shift = piece.context_start
        self.suspects += [
            replace(suspect, start=suspect.start + shift, end=suspect.end + shift)
            for suspect in suspects
            if suspect.start + shift < piece.end and suspect.end + shift > self.annotated_up_to
        ]

    def add_piece(self, piece: _TextPiece, mentions: list[Mention]) -> None:
        """Keep the mentions that start inside the piece, and after every earlier mention."""
        earliest_start = self.annotated_up_to
        if self.mentions:
            earliest_start = max(earliest_start, self.mentions[-1].end)
        shift = piece.context_start
        kept = [
            replace(mention, start=mention.start + shift, end=mention.end + shift)
            for mention in mentions
            if earliest_start <= mention.start + shift < piece.end
        ]
        self.mentions += sorted(kept, key=lambda mention: (mention.start, -mention.end))
        self.annotated_up_to = piece.end


class _TextPiece(NamedTuple):
    """The part of a text that one step annotates. Its offsets are in the whole text."""

    pending: _PendingText
    with_context: str  # what the annotator sees: the piece and its margins
    context_start: int
    end: int  # of the piece, without the margin


class AnnotateEngine:
    """The `Engine` of every annotate stage. If `piece_chars` is None, no text is cut."""

    def __init__(
        self,
        annotator: Annotator,
        piece_chars: int | None,
        margin_chars: int,
        link: LinkFunction | None = None,
        chain: AnnotatorChain | None = None,
    ) -> None:
        self.headway = 0
        self._annotator = annotator
        self._piece_chars = piece_chars
        self._margin_chars = margin_chars
        self._link = link
        self._chain = chain
        self._pending: dict[int, _PendingText] = {}  # by job id
        self._queue: FairQueue[int] = FairQueue()
        self._batch: list[int] = []
        self._batch_limit: float = MAX_BATCH_TEXTS  # it has a fraction, so that it can grow slowly

    @property
    def batch(self) -> Collection[int]:
        """The ids of the jobs in the current step."""
        return self._batch

    def add(self, job: RunJob) -> None:
        """Queue a job, whose payload is an `AnnotateJob`."""
        text, is_for_redaction = job.payload.text, job.payload.is_for_redaction
        self._pending[job.job] = _PendingText(job.job, text, job.lane, is_for_redaction)
        self._queue.add(job.job, job.lane)

    def remove(self, job: int) -> None:
        """Forget a job, whether or not it is finished."""
        del self._pending[job]
        self._queue.discard(job)

    def shrink(self) -> None:
        """Limit later batches to half of the current one, which ran out of memory."""
        self._batch_limit = max(1, len(self._batch) // 2)

    def step(self) -> list[WorkerMessage]:
        """Annotate one batch of pieces, and return a `Done` for each text that is now finished.

        Raises ValueError or FloatingPointError if the annotator's result is not valid.
        """
        pieces = self._take_batch()
        self._batch = [piece.pending.job_id for piece in pieces]
        finished = []
        for piece, mentions in zip(pieces, self._annotate(pieces)):
            pending = piece.pending
            pending.add_piece(piece, mentions)
            if piece.end < len(pending.text):
                self._queue.add(pending.job_id, pending.lane)
            else:
                finished.append(pending)
        results = self._results_of(finished)
        self.headway += len(pieces)
        if len(pieces) == int(self._batch_limit):  # memory may have been short only for a while
            self._batch_limit = min(MAX_BATCH_TEXTS, self._batch_limit + BATCH_GROWTH)
        return [Done(pending.job_id, result) for pending, result in zip(finished, results)]

    def _annotate(self, pieces: list[_TextPiece]) -> list[list[Mention]]:
        """Return each piece's mentions, and note the suspects of those that will be redacted."""
        texts = [piece.with_context for piece in pieces]
        wanted = [piece.pending.is_for_redaction for piece in pieces]
        if not any(wanted) or not isinstance(self._annotator, SuspiciousAnnotator):
            return checked_mentions(self._annotator, texts)
        mentions, suspects = self._annotator.annotate_with_suspects(texts, wanted)
        for piece, in_piece in zip(pieces, suspects):
            piece.pending.add_suspects(piece, in_piece)
        return mentions

    def _results_of(self, finished: list[_PendingText]) -> Sequence[AnnotateResult]:
        """Link the mentions of whole texts, and add those of the operator's own annotators."""
        mentions = [
            self._link(pending.text, pending.mentions) if self._link else pending.mentions
            for pending in finished
        ]
        results: Sequence[AnnotateResult] = mentions
        if self._chain and finished:
            keep_all = [index for index, text in enumerate(finished) if text.is_for_redaction]
            results = self._chain.complete([text.text for text in finished], mentions, keep_all)
        # A link takes the place of the tagger's mention, whose type redaction must still see.
        return [
            [*result, *pending.mentions, *pending.suspects]
            if pending.is_for_redaction and isinstance(result, list)
            else result
            for pending, result in zip(finished, results)
        ]

    def _take_batch(self) -> list[_TextPiece]:
        """Take jobs off the queue in their turn, and return the next piece of each."""
        pieces: list[_TextPiece] = []
        chars = 0
        while self._queue and len(pieces) < int(self._batch_limit) and chars < FULL_BATCH_CHARS:
            job_id = next(self._queue.heads())
            self._queue.take(job_id)
            pending = self._pending[job_id]
            start, end = pending.annotated_up_to, len(pending.text)
            if self._piece_chars:
                end = min(end, start + self._piece_chars)
            context_start = max(0, start - self._margin_chars)
            with_context = pending.text[context_start : end + self._margin_chars]
            pieces.append(_TextPiece(pending, with_context, context_start, end))
            chars += end - start
        return pieces
