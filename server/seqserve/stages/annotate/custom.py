"""Runs the operator's own annotators, and merges their mentions with the built-in annotator's.

One of these may depend on a database or a service. If that is away, its texts get a result that
says to try again. No input is blamed for it, and the worker goes on.
"""

from __future__ import annotations

import os
import sys
import time
from bisect import bisect_left
from itertools import accumulate
from typing import Callable, Collection, Sequence

from seqserve.contract.annotation import AnnotateResult, AnnotatorUnavailable, is_custom
from seqserve.contract.errors import describe_exception, is_retryable
from seqserve.contract.mention import Mention
from seqserve.stages.annotate.annotator import Annotator, checked_mentions
from seqserve.workers.child.life import import_object

KNOWN_GOOD_TEXT = "hello"
# An annotator that fails again so long after its first failure is made again, since it may hold a
# dead connection. A success in between proves nothing, as not every text needs the database.
REMAKE_AFTER_SECONDS = 5.0


class AnnotatorChain:
    """The annotators of the `annotator` setting, in their order of precedence."""

    def __init__(self, names: Sequence[str], device: str, progress: Callable[[], None]) -> None:
        # None keeps the place of the built-in annotator, whose mentions the engine has found.
        self._annotators = [
            _CustomAnnotator(name, device, progress) if is_custom(name) else None for name in names
        ]

    def complete(
        self, texts: list[str], built_in: list[list[Mention]], keep_all: Collection[int] = ()
    ) -> list[AnnotateResult]:
        """Return each whole text's result, given the mentions of the built-in annotator.

        For the texts at the indices in `keep_all`, the overlapped mentions follow the rest.
        """
        by_annotator: list[Sequence[AnnotateResult]] = [
            annotator.annotate(texts) if annotator else built_in for annotator in self._annotators
        ]
        return [
            _merge(results, index in keep_all) for index, results in enumerate(zip(*by_annotator))
        ]


class _CustomAnnotator:
    """One `module:callable`. It is imported in each worker, since it may start threads or CUDA."""

    def __init__(self, name: str, device: str, progress: Callable[[], None]) -> None:
        sys.path.append(os.getcwd())
        self._name, self._device, self._progress = name, device, progress
        self._annotator: Annotator | None = None  # until it has been made without an error
        self._first_failed_at: float | None = None

    def annotate(self, texts: list[str]) -> Sequence[AnnotateResult]:
        """Return each text's result. A text that meets an outage does not take the others along."""
        results = self._try(texts)
        if len(texts) == 1 or not isinstance(results[0], AnnotatorUnavailable):
            return results
        # Trying each text alone could take minutes of timeouts, if it is down for all of them.
        if isinstance(self._try([KNOWN_GOOD_TEXT])[0], AnnotatorUnavailable):
            return results
        return [self._try([text])[0] for text in texts]

    def _try(self, texts: list[str]) -> Sequence[AnnotateResult]:
        self._progress()
        try:
            if self._annotator is None:
                self._annotator = import_object(self._name)(self._device)
            return checked_mentions(self._annotator, texts)
        except Exception as error:
            if not is_retryable(error):
                raise
            outage = AnnotatorUnavailable(self._name, describe_exception(error))
        if self._annotator is not None:
            if self._first_failed_at is None:
                self._first_failed_at = time.monotonic()
            elif time.monotonic() - self._first_failed_at > REMAKE_AFTER_SECONDS:
                self._annotator = self._first_failed_at = None
                return self._try(texts)
        return [outage] * len(texts)


def _merge(results: Sequence[AnnotateResult], keeps_all: bool) -> AnnotateResult:
    """Join one text's mentions. Where two overlap, the earlier annotator's stays."""
    merged: list[Mention] = []
    overlapped: list[Mention] = []
    for result in results:
        if isinstance(result, AnnotatorUnavailable):
            return result
        starts = [mention.start for mention in merged]
        furthest_ends = list(accumulate((mention.end for mention in merged), max))
        for mention in result:
            starting_before_its_end = bisect_left(starts, mention.end)
            if (
                not starting_before_its_end
                or furthest_ends[starting_before_its_end - 1] <= mention.start
            ):
                merged.append(mention)
            elif keeps_all:
                overlapped.append(mention)
        merged.sort(key=lambda mention: (mention.start, -mention.end))
    return merged + overlapped
