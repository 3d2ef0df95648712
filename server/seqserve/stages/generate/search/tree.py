"""Scores given answers by best-first search of their trie, so a shared prefix is computed once.

The answers are sorted, so those with a common prefix are a range of the list, which is a branch. A
step feeds each of the likeliest branches up to the place where its answers fork, and then splits it
into one branch for each next token. No answer is likelier than its prefix, so the search stops when
the waiting branches could change neither the best answers nor any probability by TOLERANCE.
"""

import heapq
import itertools
import json
import math
from bisect import bisect_right
from dataclasses import dataclass, field, replace
from operator import itemgetter
from weakref import WeakValueDictionary

import numpy as np

from seqserve.contract.generation import GenerateJob, Output
from seqserve.stages.generate.generation_config import ModelRules
from seqserve.stages.generate.scheduler.budget import JobSize
from seqserve.stages.generate.search.base import MIN_LOGPROB, Search, Sequence
from seqserve.stages.ops.sampler import SamplerInput, SamplerOutput

TOLERANCE = 5e-5
MAX_BRANCHES = 16  # in one step
TARGET_ROWS = 32  # a step that has this many rows takes no further branch
MAX_LOOKAHEAD = 63  # known tokens that one branch feeds in a step, beside its last token
MAX_FORKS = 256  # of one branch in one step
MAX_KEPT_TOKENS = 1024  # of the waiting branches' past that stay cached. The rest is recomputed.


@dataclass(order=True)
class _Branch:
    """The answers from `first` up to `end`, which all continue the sequence's tokens."""

    cost: float  # minus the sequence's log probability, so that a heap gives the likeliest first
    serial: int  # breaks ties
    sequence: Sequence = field(compare=False)
    first: int
    end: int
    # While it runs: its nth fork has the answers from fork_bounds[n] up to fork_bounds[n + 1].
    fork_bounds: list[int] = field(default_factory=list, compare=False)


class _ParsedAnswers:
    """A job's answers as whole sequences, from the start token to the end token."""

    def __init__(self, job: GenerateJob, start_token: int, end_token: int) -> None:
        assert job.answers is not None
        self.tokens = [
            [start_token, *job.prefix, *ids, end_token] for ids in json.loads(job.answers)
        ]
        self.longest = max(map(len, self.tokens))
        self.total_length = sum(map(len, self.tokens))


# The jobs of a request share their parsed answers, for as long as any of the jobs lasts.
_answers_in_use: WeakValueDictionary[object, _ParsedAnswers] = WeakValueDictionary()


def _parse_answers(job: GenerateJob, start_token: int, end_token: int) -> _ParsedAnswers:
    key = (job.owner, job.answers, job.prefix, start_token, end_token)
    parsed = _answers_in_use.get(key)
    if parsed is None:
        parsed = _answers_in_use[key] = _ParsedAnswers(job, start_token, end_token)
    return parsed


class TreeSearch(Search):
    """Finds the likeliest of a job's answers, and the probability of each among all of them."""

    is_scoring = True

    def __init__(self, job: GenerateJob, rules: ModelRules) -> None:
        super().__init__(job, rules)
        self._parsed = _parse_answers(job, self.start_token, rules.end_tokens[0])
        self._answers = self._parsed.tokens
        count = len(self._answers)
        self.size = JobSize(
            sequences=min(MAX_BRANCHES, count),
            input_tokens=len(job.ids),
            output_tokens=self._parsed.longest,
            extra_tokens=min(MAX_KEPT_TOKENS, self._parsed.total_length) if count > 1 else 0,
        )
        self._is_first_token_forced = job.first_token is not None or rules.forced_first is not None
        self._num_outputs = min(job.decoding.num_return_sequences, count)
        self._best: list[Output] = []  # best first
        self._log_total = -math.inf  # the log of the summed probability of the finished answers
        self._serials = itertools.count()
        self._waiting: list[_Branch] = []  # a heap
        self._running: list[_Branch] = []  # those whose sequences are in `sequences`
        self._push_branch(self.sequences[0], 0, count)
        self._plan_next_step()

    @property
    def rows(self) -> int:
        return sum(1 + len(sequence.lookahead) for sequence in self.sequences)

    def add_choices(self, sampler_input: SamplerInput, first_row: int) -> None:
        """Force every token, since only its log probability is wanted."""
        row = first_row
        for branch in self._running:
            sequence = branch.sequence
            for token in sequence.lookahead:
                sampler_input.add(row, token)
                row += 1
            fork_position = len(sequence.tokens) + len(sequence.lookahead)
            for first in branch.fork_bounds[:-1]:
                sampler_input.add(row, self._answers[first][fork_position])
            row += 1

    def advance(self, sampled: SamplerOutput, first_choice: int) -> None:
        choice = first_choice
        for branch in self._running:
            stem = branch.sequence
            for token in branch.sequence.lookahead:
                stem = self._extended(stem, token, sampled, choice)
                choice += 1
            if branch.fork_bounds[-1] < branch.end:  # it has more forks than one step takes
                remainder = Sequence(stem.tokens, stem.logprobs, stem.tops)
                self._push_branch(remainder, branch.fork_bounds[-1], branch.end)
            for first, end in itertools.pairwise(branch.fork_bounds):
                answer = self._answers[first]
                fork = self._extended(stem, answer[len(stem.tokens)], sampled, choice)
                choice += 1
                if len(fork.tokens) < len(answer):
                    self._push_branch(fork, first, end)
                else:
                    self._finish_answer(fork, first)
        self._plan_next_step()

    def outputs(self) -> list[Output]:
        return [
            replace(output, probability=math.exp(output.logprob - self._log_total))
            for output in self._best
        ]

    def _extended(
        self, stem: Sequence, token: int, sampled: SamplerOutput, choice: int
    ) -> Sequence:
        """Return a new sequence that is one token longer.

        It has no block table, because the decoder may need the blocks back before its turn comes.
        """
        was_forced = self._is_first_token_forced and len(stem.tokens) == 1
        logprob = 0.0 if was_forced else max(sampled.logprobs[choice][0], MIN_LOGPROB)
        tops = stem.tops
        if self.decoding.top_n_tokens:
            tops = [*tops, self._top_tokens(sampled, choice)]
        return Sequence([*stem.tokens, token], [*stem.logprobs, logprob], tops)

    def _push_branch(self, sequence: Sequence, first: int, end: int) -> None:
        branch = _Branch(-sum(sequence.logprobs), next(self._serials), sequence, first, end)
        heapq.heappush(self._waiting, branch)

    def _finish_answer(self, sequence: Sequence, answer: int) -> None:
        self._log_total = float(np.logaddexp(self._log_total, sum(sequence.logprobs)))
        self._best.append(
            Output(sequence.tokens[1:], sequence.logprobs, "stop", sequence.tops, answer)
        )
        self._best.sort(key=lambda output: (-output.logprob, output.answer))
        del self._best[self._num_outputs :]

    def _plan_next_step(self) -> None:
        """Take the likeliest waiting branches. If none is taken, the search is over."""
        self._running, self.sequences = [], []
        while self._waiting and len(self._running) < MAX_BRANCHES and self.rows < TARGET_ROWS:
            if self._is_rest_negligible():
                break
            branch = heapq.heappop(self._waiting)
            fork_position = self._find_fork_position(branch)
            sequence = branch.sequence
            sequence.lookahead = self._answers[branch.first][len(sequence.tokens) : fork_position]
            branch.fork_bounds = self._find_fork_bounds(branch, fork_position)
            self._running.append(branch)
            self.sequences.append(sequence)

    def _is_rest_negligible(self) -> bool:
        """Return whether the waiting branches, with those just taken, are too unlikely to count."""
        if len(self._best) < self._num_outputs:
            return False
        negligible = self._log_total + math.log(TOLERANCE)
        likeliest = -self._waiting[0].cost
        if likeliest >= min(self._best[-1].logprob, negligible):
            return False
        logprobs = [-branch.cost for branch in (*self._waiting, *self._running)]
        return bool(np.logaddexp.reduce(logprobs) < negligible)

    def _find_fork_position(self, branch: _Branch) -> int:
        """Return the first position at which the branch's answers differ, or its step must stop."""
        first_answer, last_answer = self._answers[branch.first], self._answers[branch.end - 1]
        depth = len(branch.sequence.tokens)
        limit = min(len(first_answer) - 1, len(last_answer) - 1, depth + MAX_LOOKAHEAD)
        for position in range(depth, limit):
            if first_answer[position] != last_answer[position]:
                return position
        return limit

    def _find_fork_bounds(self, branch: _Branch, position: int) -> list[int]:
        """Split the branch's answers by their token at `position`, into at most MAX_FORKS runs."""
        token_at_fork = itemgetter(position)
        bounds = [branch.first]
        while bounds[-1] < branch.end and len(bounds) <= MAX_FORKS:
            first = bounds[-1]
            answer = self._answers[first]
            if len(answer) == position + 1:
                # It ends here. That sorted it first, whatever the id of the end token is.
                end = first + 1
            else:
                token = answer[position]
                end = bisect_right(self._answers, token, first, branch.end, key=token_at_fork)
            bounds.append(end)
        return bounds
