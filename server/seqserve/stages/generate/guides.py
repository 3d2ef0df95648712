"""Compiles jobs' constraints and banned phrases on a thread, and keeps the latest."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Any

from seqserve.constraints.banned import Banned
from seqserve.constraints.vocabulary import Vocabulary
from seqserve.contract.generation import Constraint, GenerateJob
from seqserve.stages.generate.generation_config import ModelRules
from seqserve.stages.generate.search.penalties import Penalties

if TYPE_CHECKING:
    from seqserve.constraints.grammar import Compiler

KEPT = 32


class Guides:
    def __init__(self, rules: ModelRules) -> None:
        self._rules = rules
        self._kept: dict[Any, Future[Any]] = {}  # the latest used is last

    def start(self, job: GenerateJob) -> dict[str, Future[Any]]:
        """What `apply` takes, once all of it is done."""
        parts = {}
        if job.constraint:
            parts["guide"] = self._compiled(self._grammar, job.constraint)
        if job.decoding.banned:
            parts["banned"] = self._compiled(self._banned, tuple(job.decoding.banned))
        return parts

    def apply(self, parts: dict[str, Future[Any]], penalties: Penalties) -> None:
        if "guide" in parts:
            from seqserve.constraints.grammar import Guide

            compiled = parts["guide"].result()
            penalties.guide = Guide(self._compiler, compiled, self._rules.ends)
        if "banned" in parts:
            penalties.banned = parts["banned"].result()

    def _compiled(self, build: Callable[[Any], Any], key: Any) -> Future[Any]:
        is_kept = key in self._kept
        self._kept[key] = self._kept.pop(key) if is_kept else self._threads.submit(build, key)
        if len(self._kept) > KEPT:
            del self._kept[next(iter(self._kept))]
        return self._kept[key]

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
