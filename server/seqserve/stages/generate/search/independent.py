"""Greedy search, or any number of samples."""

import hashlib
import math
from dataclasses import replace

from seqserve.contract.generation import GenerateJob, NewToken, Output
from seqserve.stages.generate.generation_config import ModelRules
from seqserve.stages.generate.search.base import LOWEST_LOGPROB, Search, Sequence
from seqserve.stages.generate.search.penalties import sampling
from seqserve.stages.ops.choices import NO_SAMPLING, Choices, Chosen


class IndependentSearch(Search):
    """A replayed stream begins with what was `sent`."""

    def __init__(self, job: GenerateJob, rules: ModelRules, sent: list[int]) -> None:
        super().__init__(job, rules)
        self._sampling = sampling(rules, job.decoding) if job.decoding.do_sample else NO_SAMPLING
        self._sent = sent
        self._news: list[NewToken] | None = [] if job.stream else None
        self._outputs: dict[int, Output] = {}

    def ask(self, choices: Choices, row: int) -> None:
        tokens = self.sequences[0].tokens
        if len(tokens) == 1:  # the samples share their first step
            for sample in range(self.decoding.num_return_sequences):
                self._ask(choices, row, tokens, sample)
        else:
            for number, sequence in enumerate(self.sequences):
                self._ask(choices, row + number, sequence.tokens, sequence.sample)
        for length in range(1, len(self.draft) + 1):
            self._ask(choices, row + length, tokens + self.draft[:length], 0)

    def advance(self, chosen: Chosen, first: int) -> None:
        sequences = self.sequences
        if len((root := sequences[0]).tokens) == 1:
            samples = range(self.decoding.num_return_sequences)
            sequences = [
                replace(root, tokens=root.tokens[:], logprobs=[], tops=[], sample=i)
                for i in samples
            ]
        self.sequences = [s for at, s in enumerate(sequences, first) if self._extend(s, chosen, at)]
        # The logits after a drafted token are good only if that token was the one chosen.
        for at, guess in enumerate(self.draft, first + 1):
            if not self.sequences or self.sequences[0].tokens[-1] != guess:
                break
            if not self._extend(self.sequences[0], chosen, at):
                self.sequences = []

    def take_news(self) -> list[NewToken]:
        if not self._news:
            return []
        news, self._news = self._news, []
        return news

    def outputs(self) -> list[Output]:
        return [self._outputs[sample] for sample in sorted(self._outputs)]

    def _ask(self, choices: Choices, row: int, tokens: list[int], sample: int) -> None:
        if len(tokens) <= len(self._sent):
            choices.add(row, self._sent[len(tokens) - 1])
        else:
            noise, wanted = self._noise(sample, len(tokens)), int(not self.decoding.do_sample)
            self.penalties.ask(choices, row, tokens, wanted, sampling=self._sampling, noise=noise)

    def _noise(self, sample: int, position: int) -> int:
        """Fixes the Gumbel noise that is added to the scores, whose largest is then a fair sample.

        It depends on the seed, the sample and the position alone, so neither a batch nor a replay
        changes it. Rounding matters only when the top two are level, which is not so for a draw
        against cumulative probabilities.
        """
        if not self.decoding.do_sample:
            return 0
        key = f"{self.job.seed} {sample} {position}".encode()
        return int.from_bytes(hashlib.blake2b(key, digest_size=8).digest())

    def _extend(self, sequence: Sequence, chosen: Chosen, at: int) -> bool:
        """Add a token. Returns whether the sequence goes on."""
        tokens = sequence.tokens
        if chosen.scores[at][0] == -math.inf:
            self._give_up(tokens)
            return False
        was_forced = self.penalties.forced(tokens) is not None
        logprob = 0.0 if was_forced else max(chosen.logprobs[at][0], LOWEST_LOGPROB)
        sequence.cached = len(tokens)
        tokens.append(chosen.tokens[at][0])
        sequence.logprobs.append(logprob)
        sequence.tops += self._top(chosen, at)
        if self._news is not None and sequence.cached > len(self._sent):
            self._news.append(NewToken(tokens[-1], logprob, *sequence.tops[-1:]))
        if reason := self._finish_reason(tokens, was_forced, chosen.best[at]):
            self._outputs[sequence.sample] = Output(
                tokens[1:], sequence.logprobs, reason, sequence.tops
            )
        return reason is None
