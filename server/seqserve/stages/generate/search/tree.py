"""Scores given answers as a tree, so that a start which they share is computed once.

The likeliest branches go first. A branch can hold no more probability than its start has, so the
rest are left when they could change neither the best answers nor any share by TOLERANCE.
"""

import heapq
import json
import math
from bisect import bisect_right
from dataclasses import dataclass, field, replace
from itertools import count, pairwise
from typing import ClassVar
from weakref import WeakValueDictionary

import numpy as np

from seqserve.contract.generation import GenerateJob, Output
from seqserve.stages.generate.generation_config import ModelRules
from seqserve.stages.generate.scheduler import Size
from seqserve.stages.generate.search.base import LOWEST_LOGPROB, Search, Sequence
from seqserve.stages.ops.choices import Choices, Chosen

TOLERANCE = 5e-5
MAX_BRANCHES = 16  # in a step
USUAL_ROWS = 32  # a step takes no further branch
MAX_AHEAD = 63
MAX_FORKS = 256  # of one branch, in a step
KEPT_TOKENS = 1024  # in the cache, of the past of branches that wait. More is computed again.


@dataclass(order=True)
class _Branch:
    """The answers from `first` up to `end` begin with its sequence's tokens, and go on."""

    cost: float  # minus its log probability
    number: int
    sequence: Sequence = field(compare=False)
    first: int
    end: int


class _Answers(list[list[int]]):
    """The jobs of a request share one, for as long as any of them lasts."""

    in_use: ClassVar["WeakValueDictionary[object, _Answers]"] = WeakValueDictionary()
    longest: int
    tokens: int

    @classmethod
    def of(cls, job: GenerateJob, start: int, end: int) -> "_Answers":
        key = (job.owner, job.answers, job.prefix, start, end)
        if (found := cls.in_use.get(key)) is None:
            found = cls([start, *job.prefix, *ids, end] for ids in json.loads(job.answers or ""))
            found.longest, found.tokens = max(map(len, found)), sum(map(len, found))
            cls.in_use[key] = found
        return found


class TreeSearch(Search):
    scores = True

    def __init__(self, job: GenerateJob, rules: ModelRules) -> None:
        super().__init__(job, rules)
        self._answers = answers = _Answers.of(job, self.start, rules.ends[0])
        self._opens_by_force = job.first is not None or rules.forced_first is not None
        self._wanted = min(job.decoding.num_return_sequences, len(self._answers))
        self._best: list[Output] = []
        self._total = -math.inf  # the log of the probability of all that have ended
        self._numbers = count()
        self._waiting: list[_Branch] = []  # a heap
        self._wait(self.sequences[0], 0, len(answers))
        self._running: list[tuple[_Branch, list[int]]] = []  # each with the bounds of its forks
        kept = min(KEPT_TOKENS, answers.tokens) if len(answers) > 1 else 0
        self.size = Size(min(MAX_BRANCHES, len(answers)), len(job.ids), answers.longest, kept)
        self._plan()

    @property
    def rows(self) -> int:
        return sum(1 + len(sequence.ahead) for sequence in self.sequences)

    def ask(self, choices: Choices, row: int) -> None:
        for branch, bounds in self._running:
            for token in branch.sequence.ahead:
                choices.add(row, token)
                row += 1
            depth = len(branch.sequence.tokens) + len(branch.sequence.ahead)
            for first in bounds[:-1]:
                choices.add(row, self._answers[first][depth])
            row += 1

    def advance(self, chosen: Chosen, first: int) -> None:
        at = first
        for branch, bounds in self._running:
            stem = branch.sequence
            for token in stem.ahead:
                stem, at = self._extended(stem, token, chosen, at), at + 1
            if bounds[-1] < branch.end:  # it has more forks than a step takes
                self._wait(Sequence(stem.tokens, stem.logprobs, stem.tops), bounds[-1], branch.end)
            for own, end in pairwise(bounds):
                token = self._answers[own][len(stem.tokens)]
                self._fork(self._extended(stem, token, chosen, at), own, end)
                at += 1
        self._plan()

    def outputs(self) -> list[Output]:
        return [replace(one, probability=math.exp(one.logprob - self._total)) for one in self._best]

    def _extended(self, stem: Sequence, token: int, chosen: Chosen, at: int) -> Sequence:
        was_forced = self._opens_by_force and len(stem.tokens) == 1
        logprob = 0.0 if was_forced else max(chosen.logprobs[at][0], LOWEST_LOGPROB)
        logprobs, tops = [*stem.logprobs, logprob], stem.tops + self._top(chosen, at)
        # With no pages, which the decoder may need back before this branch's turn.
        return Sequence([*stem.tokens, token], logprobs, tops)

    def _wait(self, sequence: Sequence, first: int, end: int) -> None:
        branch = _Branch(-sum(sequence.logprobs), next(self._numbers), sequence, first, end)
        heapq.heappush(self._waiting, branch)

    def _fork(self, sequence: Sequence, first: int, end: int) -> None:
        if len(self._answers[first]) > len(sequence.tokens):
            self._wait(sequence, first, end)
            return
        logprob = sum(sequence.logprobs)
        self._total = float(np.logaddexp(self._total, logprob))
        self._best.append(
            Output(sequence.tokens[1:], sequence.logprobs, "stop", sequence.tops, first)
        )
        self._best.sort(key=lambda one: (-one.logprob, one.answer))
        del self._best[self._wanted :]

    def _plan(self) -> None:
        self._running, self.sequences = [], []
        while self._waiting and len(self._running) < MAX_BRANCHES and self.rows < USUAL_ROWS:
            if self._can_be_left():
                break
            branch = heapq.heappop(self._waiting)
            self._running.append((branch, self._reach(branch)))
            self.sequences.append(branch.sequence)

    def _can_be_left(self) -> bool:
        """Whether the branches that wait, with those just taken, are too unlikely to matter."""
        likeliest, bound = -self._waiting[0].cost, self._total + math.log(TOLERANCE)
        if len(self._best) < self._wanted or likeliest >= min(self._best[-1].logprob, bound):
            return False
        branches = (*self._waiting, *(branch for branch, _ in self._running))
        return bool(np.logaddexp.reduce([-branch.cost for branch in branches]) < bound)

    def _reach(self, branch: _Branch) -> list[int]:
        """Sends its sequence on to where its answers part. Returns the bounds of the forks."""
        answers, depth = self._answers, len(branch.sequence.tokens)
        first, last = answers[branch.first], answers[branch.end - 1]
        most = min(len(first), len(last), depth + MAX_AHEAD + 1) - 1
        fork = next((at for at in range(depth, most) if first[at] != last[at]), most)
        branch.sequence.ahead = first[depth:fork]
        bounds = [branch.first]
        while bounds[-1] < branch.end and len(bounds) <= MAX_FORKS:
            own = answers[bounds[-1]]
            if len(own) == fork + 1:  # it ends here, and was sorted before the others for that
                bounds.append(bounds[-1] + 1)
            else:
                bounds.append(
                    bisect_right(answers, own[fork], bounds[-1], branch.end, key=lambda a: a[fork])
                )
        return bounds
