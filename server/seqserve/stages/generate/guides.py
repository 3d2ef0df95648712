"""Compiles jobs' constraints and banned phrases on a thread, and keeps the latest."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from seqserve.constraints.banned import Banned
from seqserve.constraints.vocabulary import Vocabulary
from seqserve.contract.generation import Constraint, GenerateJob
from seqserve.contract.lru import Lru
from seqserve.stages.generate.generation_config import ModelRules
from seqserve.stages.generate.search.penalties import Penalties

if TYPE_CHECKING:
    from seqserve.constraints.grammar import Compiler

CACHE_BYTES = 64 << 20
SMALLEST_BYTES = 1 << 20  # that an entry counts for: each has some masks


class Guides:
    def __init__(self, rules: ModelRules) -> None:
        self._rules = rules
        self._kept = Lru[Any, Future[Any]](CACHE_BYTES)
        self._in_use: WeakValueDictionary[Any, Future[Any]] = WeakValueDictionary()

    def start(self, job: GenerateJob) -> dict[str, Future[Any]]:
        """What `apply` takes, once all of it is done."""
        parts = {}
        if job.constraint:
            size = job.constraint_bytes
            parts["guide"] = self._compiled(self._grammar, job.constraint, job.owner, size)
        if phrases := job.decoding.banned:
            size = 8 * sum(map(len, phrases))  # as the key, and in UTF-8
            parts["banned"] = self._compiled(self._banned, tuple(phrases), job.owner, size)
        return parts

    def apply(self, parts: dict[str, Future[Any]], penalties: Penalties) -> None:
        penalties.compiled = parts
        if "guide" in parts:
            from seqserve.constraints.grammar import Guide

            compiled = parts["guide"].result()
            penalties.guide = Guide(self._compiler, compiled, self._rules.ends)
        if "banned" in parts:
            penalties.banned = parts["banned"].result()

    def _compiled(
        self, build: Callable[[Any], Any], value: Any, owner: str, size: int
    ) -> Future[Any]:
        """One that is too large to keep is still shared by the jobs that have it now."""
        key = (owner, value)
        if (found := self._in_use.get(key)) is None or found.cancelled():
            found = self._in_use[key] = self._threads.submit(build, value)
        self._kept.put(key, found, size + SMALLEST_BYTES)
        return found

    def _grammar(self, constraint: Constraint) -> Any:
        return self._compiler.compile(constraint)

    def _banned(self, phrases: tuple[str, ...]) -> Banned:
        return Banned(phrases, self._vocabulary)

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        assert self._rules.written is not None
        return Vocabulary(self._rules.written, self._rules.vocabulary)

    @cached_property
    def _compiler(self) -> "Compiler":
        from seqserve.constraints.grammar import Compiler

        return Compiler(self._vocabulary)
