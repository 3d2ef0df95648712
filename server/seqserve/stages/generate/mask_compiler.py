"""Compiles jobs' constraints and banned phrases into the logits processors that mask tokens.

Compiling can take seconds, so it runs on a thread while the engine steps other jobs. Results are
cached for each owner. llguidance is imported only when the first constraint arrives.
"""

from collections.abc import Callable, Iterator
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from seqserve.constraints.banned import BannedPhrases
from seqserve.constraints.vocabulary import Vocabulary
from seqserve.contract.generation import Constraint, GenerateJob
from seqserve.contract.lru import LruCache
from seqserve.contract.messages import RunJob
from seqserve.stages.generate.generation_config import ModelRules
from seqserve.stages.generate.search.logits_processors import LogitsProcessors

if TYPE_CHECKING:
    from seqserve.constraints.grammar import CompiledConstraint, ConstraintCompiler

CACHE_BYTES = 64 << 20
ENTRY_OVERHEAD_BYTES = 1 << 20  # every entry keeps some masks
BYTES_PER_BANNED_CHARACTER = 8  # a phrase is held in the cache's key, and again in UTF-8


@dataclass
class _Compilation:
    """The constraint and the banned phrases of one job, while they compile and afterwards."""

    run: RunJob
    processors: LogitsProcessors
    constraint: "Future[CompiledConstraint] | None" = None
    banned: Future[BannedPhrases] | None = None

    @property
    def futures(self) -> list[Future[Any]]:
        return [future for future in (self.constraint, self.banned) if future]


class MaskCompiler:
    """Compiles in the background, and gives each result to its job's `LogitsProcessors`."""

    def __init__(self, rules: ModelRules) -> None:
        self.pending: dict[int, _Compilation] = {}  # by job
        self._finished: dict[int, _Compilation] = {}  # these keep their results in `_in_use`
        self._rules = rules
        self._cache = LruCache[Any, Future[Any]](CACHE_BYTES)
        # A result that is too large for the cache is still shared by the jobs that have it now.
        self._in_use: WeakValueDictionary[Any, Future[Any]] = WeakValueDictionary()

    def submit(self, run: RunJob, processors: LogitsProcessors) -> bool:
        """Begin to compile what a job needs. Return false if it needs nothing."""
        job: GenerateJob = run.payload
        phrases = job.decoding.banned
        if not job.constraint and not phrases:
            return False
        compilation = self.pending[run.job] = _Compilation(run, processors)
        if job.constraint:
            compilation.constraint = self._compile_once(
                self._compile_constraint, job.constraint, job.owner, job.constraint_bytes
            )
        if phrases:
            size = BYTES_PER_BANNED_CHARACTER * sum(map(len, phrases))
            compilation.banned = self._compile_once(
                self._compile_banned, tuple(phrases), job.owner, size
            )
        return True

    def remove(self, job: int) -> None:
        """Forget a job, and cancel whatever no other job is waiting for."""
        self._finished.pop(job, None)
        if removed := self.pending.pop(job, None):
            for future in set(removed.futures) - self._pending_futures():
                future.cancel()

    def wait(self, seconds: float) -> None:
        """Block until one more thing has compiled, or for at most `seconds`."""
        unfinished = [future for future in self._pending_futures() if not future.done()]
        futures.wait(unfinished, seconds, futures.FIRST_COMPLETED)

    def take_finished(self) -> Iterator[tuple[RunJob, BaseException | None]]:
        """Yield each job that no longer has to wait, with its error if it failed to compile."""
        for job, compilation in list(self.pending.items()):
            if not all(future.done() for future in compilation.futures):
                continue
            self._finished[job] = self.pending.pop(job)
            errors = [future.exception() for future in compilation.futures if future.exception()]
            if errors:
                yield compilation.run, errors[0]
            else:
                self._install(compilation)
                yield compilation.run, None

    def _install(self, compilation: _Compilation) -> None:
        processors = compilation.processors
        if compilation.constraint:
            from seqserve.constraints.grammar import ConstraintMatcher

            compiled = compilation.constraint.result()
            processors.constraint = ConstraintMatcher(
                self._compiler, compiled, self._rules.end_tokens
            )
        if compilation.banned:
            processors.banned_phrases = compilation.banned.result()

    def _pending_futures(self) -> set[Future[Any]]:
        return {future for compilation in self.pending.values() for future in compilation.futures}

    def _compile_once(
        self, compile_: Callable[[Any], Any], source: Any, owner: str, size: int
    ) -> Future[Any]:
        """Return the future of `compile_(source)`, which is shared among the jobs of one owner."""
        key = (owner, source)
        future = self._in_use.get(key)
        if future is None or future.cancelled():
            future = self._in_use[key] = self._executor.submit(compile_, source)
        self._cache.put(key, future, size + ENTRY_OVERHEAD_BYTES)
        return future

    def _compile_constraint(self, constraint: Constraint) -> "CompiledConstraint":
        return self._compiler.compile(constraint)

    def _compile_banned(self, phrases: tuple[str, ...]) -> BannedPhrases:
        return BannedPhrases(phrases, self._vocabulary)

    @cached_property
    def _executor(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(max_workers=1)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        assert self._rules.token_bytes is not None
        return Vocabulary(self._rules.token_bytes, self._rules.vocabulary)

    @cached_property
    def _compiler(self) -> "ConstraintCompiler":
        from seqserve.constraints.grammar import ConstraintCompiler

        return ConstraintCompiler(self._vocabulary)
