"""Keeps the results of jobs, so that a caller who repeats a text gets its answer at once.

A translation's jobs are its sentences, so an edited page computes only what has changed. A key has
the caller and the pool, and a reload that changes a model makes a new pool. So no result passes
from one caller or revision to another, and a reply's timing tells nothing of what others sent.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from seqserve.contract.annotation import AnnotateJob
from seqserve.contract.generation import GenerateJob, Output
from seqserve.contract.lru import LruCache
from seqserve.contract.mention import Mention
from seqserve.contract.wire import fingerprint

# About what Python takes for each, with the lists and the numbers that hold it.
_TOKEN_BYTES, _PAIR_BYTES, _OBJECT_BYTES = 80, 120, 600

CacheKey = tuple[str, object, str]  # the caller, the pool's token and the job's fingerprint
Result = list[Output] | list[Mention]


class AnswerCache:
    """One cache for all of a server's models, which drops what was least recently used."""

    def __init__(self, max_bytes: int) -> None:
        self._is_on = max_bytes > 0
        self._results = LruCache[CacheKey, Result](max_bytes)

    def key(self, caller: str, pool: object, job: GenerateJob | AnnotateJob) -> CacheKey | None:
        """Return the job's key, or None if its result may not be kept, as an unseeded sample's."""
        decoding = job.decoding if isinstance(job, GenerateJob) else None
        is_random = decoding and decoding.do_sample and decoding.seed is None
        return (caller, pool, fingerprint(job)) if self._is_on and not is_random else None

    def recall(
        self, key: CacheKey | None, on_tokens: Callable[[Any], object] | None = None
    ) -> asyncio.Future[Any] | None:
        """Return a future like that of the job itself, which also streams, or None on a miss."""
        result = self._results.get(key) if key else None
        if result is None:
            return None
        future = asyncio.get_running_loop().create_future()

        def deliver() -> None:
            # As from a worker, the last token comes only with the result.
            if on_tokens and not future.done() and isinstance(result[0], Output):
                streamed = result[0].as_new_tokens()[:-1]
                if streamed:
                    on_tokens(streamed)
            if not future.done():
                future.set_result(list(result))

        future.get_loop().call_soon(deliver)
        return future

    def remember(self, key: CacheKey | None, job: asyncio.Future[Any]) -> asyncio.Future[Any]:
        """Keep the job's result once it has succeeded, and return the job."""

        def store(_: object) -> None:
            result = None if job.cancelled() or job.exception() else job.result()
            if key and isinstance(result, list):  # and not a dead end or an outage
                self._results.put(key, list(result), sum(map(_size_of, result)))

        if key:
            job.add_done_callback(store)
        return job


def _size_of(item: Output | Mention) -> int:
    if isinstance(item, Mention):
        return _OBJECT_BYTES + 4 * len(repr(item))
    rows = [*item.tops, *(row for head in item.attention for row in head)]
    pairs = sum(1 + len(row) for row in rows)
    return _OBJECT_BYTES + _TOKEN_BYTES * len(item.tokens) + _PAIR_BYTES * pairs
