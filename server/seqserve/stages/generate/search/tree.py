"""Scores given answers as a tree, so that a start which they share is computed once.

The likeliest branches go first. A branch can hold no more probability than its start has, so the
rest are left when they could change neither the best answers nor any share by TOLERANCE.
"""

import heapq
import json
import math
from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

import numpy as np

from seqserve.contract.generation import GenerateJob, Output
from seqserve.stages.generate.generation_config import ModelRules
from seqserve.stages.generate.scheduler import Size
from seqserve.stages.generate.search.base import LOWEST_LOGPROB, Search, Sequence
from seqserve.stages.generate.search.choices import Choices, Chosen

TOLERANCE = 5e-5
MOST_BRANCHES = 16  # in a step
USUAL_ROWS = 32  # a step takes no further branch
MOST_AHEAD = 255
MOST_FORKS = 256  # of one branch, in a step


@dataclass(eq=False)
class _Branch:
    """The answers from `first` up to `end` begin with its sequence's tokens, and go on."""

    sequence: Sequence
    first: int
    end: int
    logprob: float


@lru_cache(8)
def _answers(encoded: str, prefix: tuple[int, ...], start: int, end: int) -> list[list[int]]:
    return [[start, *prefix, *ids, end] for ids in json.loads(encoded)]


class TreeSearch(Search):
    scores = True

    def __init__(self, job: GenerateJob, rules: ModelRules) -> None:
        super().__init__(job, rules)
        assert job.answers is not None
        self._answers = _answers(job.answers, job.prefix, self.start, rules.ends[0])
        self._opens_by_force = job.first is not None or rules.forced_first is not None
        self._wanted = min(job.decoding.num_return_sequences, len(self._answers))
        self._best: list[Output] = []
        self._total = -math.inf  # the log of the probability of all that have ended
        self._waiting = [_Branch(self.sequences[0], 0, len(self._answers), 0.0)]
        self._running: list[tuple[_Branch, list[int]]] = []  # each with the bounds of its forks
        longest = max(map(len, self._answers))
        self.size = Size(min(MOST_BRANCHES, len(self._answers)), len(job.ids), longest)
        self._plan()

    @property
    def rows(self) -> int:
        return sum(1 + len(sequence.ahead) for sequence in self.sequences)

    @property
    def held(self) -> list[Sequence]:
        return self.sequences + [branch.sequence for branch in self._waiting]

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
                again = replace(stem, ahead=[], cached=len(stem.tokens) - 1)
                self._waiting.append(_Branch(again, bounds[-1], branch.end, sum(stem.logprobs)))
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
        return Sequence(
            [*stem.tokens, token], logprobs, tops, pages=stem.pages, cached=len(stem.tokens)
        )

    def _fork(self, sequence: Sequence, first: int, end: int) -> None:
        logprob = sum(sequence.logprobs)
        if len(self._answers[first]) > len(sequence.tokens):
            self._waiting.append(_Branch(sequence, first, end, logprob))
            return
        self._total = float(np.logaddexp(self._total, logprob))
        self._best.append(
            Output(sequence.tokens[1:], sequence.logprobs, "stop", sequence.tops, first)
        )
        self._best.sort(key=lambda one: (-one.logprob, one.answer))
        del self._best[self._wanted :]

    def _plan(self) -> None:
        self._running, self.sequences = [], []
        left = np.logaddexp.reduce([branch.logprob for branch in self._waiting])
        for branch in heapq.nlargest(MOST_BRANCHES, self._waiting, key=lambda one: one.logprob):
            is_beaten = len(self._best) == self._wanted and branch.logprob < self._best[-1].logprob
            if self.rows >= USUAL_ROWS or (is_beaten and left < self._total + math.log(TOLERANCE)):
                break
            self._waiting.remove(branch)
            self._running.append((branch, self._reach(branch)))
            self.sequences.append(branch.sequence)

    def _reach(self, branch: _Branch) -> list[int]:
        """Sends its sequence on to where its answers part. Returns the bounds of the forks."""
        answers, depth = self._answers, len(branch.sequence.tokens)
        first, last = answers[branch.first], answers[branch.end - 1]
        most = min(len(first), len(last), depth + MOST_AHEAD + 1) - 1
        fork = next((at for at in range(depth, most) if first[at] != last[at]), most)
        branch.sequence.ahead = first[depth:fork]
        bounds = [branch.first]
        while bounds[-1] < branch.end and len(bounds) <= MOST_FORKS:
            own = answers[bounds[-1]]
            if len(own) == fork + 1:  # it ends here, and was sorted before the others for that
                bounds.append(bounds[-1] + 1)
            else:
                bounds.append(
                    bisect_right(answers, own[fork], bounds[-1], branch.end, key=lambda a: a[fork])
                )
        return bounds
