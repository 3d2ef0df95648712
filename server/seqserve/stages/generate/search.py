"""One job's way from logits to tokens: the common part, and greedy and sampled decoding."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import torch

from seqserve.contract.generation import (
    DeadEnd,
    FinishReason,
    GenerateJob,
    GenerateResult,
    NewToken,
    Output,
)
from seqserve.stages.generate.constraints import Constraints
from seqserve.stages.generate.scheduler import Size
from seqserve.stages.generate.scores import Scores


@dataclass(eq=False)
class Row:
    """One unfinished output: a beam or a sample."""

    tokens: list[int]  # begins with the decoder's start token
    logprob: float = 0.0
    rank: float = 0.0  # a beam's score, which has the penalties in it
    sample: int = 0
    slot: Any = None  # its place in the decoder's cache. Rows that fork share it for a step.


class Search(ABC):
    def __init__(self, job: GenerateJob, constraints: Constraints) -> None:
        self.ids = ids = job.ids
        self.decoding = decoding = job.decoding
        self.dead_end: DeadEnd | None = None
        self.constraints = constraints
        self.rows = [Row([constraints.rules.start])]  # empty when the search is over
        self.draft: list[int] = []  # guesses at what follows the only row
        rows = max(decoding.num_beams, decoding.num_return_sequences)
        self.size = Size(rows, len(ids), decoding.max_new_tokens)

    @property
    def positions(self) -> int:
        """How many rows of logits its next step takes."""
        return len(self.rows) + len(self.draft)

    @abstractmethod
    def advance(self, scores: Scores, first: int) -> None:
        """Extend the rows, whose logits start at position `first` of `scores`."""

    @abstractmethod
    def outputs(self) -> list[Output]: ...

    def result(self) -> GenerateResult:
        return self.dead_end or self.outputs()

    def take_news(self) -> list[NewToken]:
        """If it is streamed: the tokens not yet sent, each with its log probability."""
        return []

    def _finish_reason(self, tokens: list[int], was_forced: bool, best: int) -> FinishReason | None:
        ends = self.constraints.rules.ends
        # An end token that was forced in at the limit, against the model's choice, is a cut.
        if tokens[-1] in ends and (not was_forced or best in ends):
            return "stop"
        return (
            "length" if tokens[-1] in ends or len(tokens) > self.decoding.max_new_tokens else None
        )


class IndependentSearch(Search):
    """Greedy decoding, or any number of samples. A replayed stream begins with what was `sent`."""

    def __init__(self, job: GenerateJob, constraints: Constraints, sent: list[int]) -> None:
        super().__init__(job, constraints)
        self._seed = job.seed
        self._sent = sent
        self._news: list[NewToken] | None = [] if job.stream else None
        self._outputs: dict[int, Output] = {}

    def advance(self, scores: Scores, first: int) -> None:
        rows = list(enumerate(self.rows, first))
        if len(self.rows[0].tokens) == 1:  # the samples share their first step
            root, count = self.rows[0], self.decoding.num_return_sequences
            rows = [(first, replace(root, tokens=root.tokens[:], sample=i)) for i in range(count)]
        self.rows = [row for position, row in rows if self._extend(row, scores, position)]
        # The logits after a drafted token are good only if that token was the one chosen.
        for position, guess in enumerate(self.draft, first + 1):
            if not self.rows or self.rows[0].tokens[-1] != guess:
                break
            if not self._extend(self.rows[0], scores, position):
                self.rows = []

    def take_news(self) -> list[NewToken]:
        if not self._news:
            return []
        news, self._news = self._news, []
        return news

    def outputs(self) -> list[Output]:
        return [self._outputs[sample] for sample in sorted(self._outputs)]

    def _extend(self, row: Row, scores: Scores, position: int) -> bool:
        """Add a token. Returns whether the row goes on."""
        is_new = len(row.tokens) > len(self._sent)
        token = forced = self.constraints.forced(row.tokens)
        logprob = 0.0
        if token is None:
            token = (
                self._choose(row, scores, position) if is_new else self._sent[len(row.tokens) - 1]
            )
            if token is None:
                self.dead_end = DeadEnd(len(row.tokens) - 1)
                return False
            logprob = scores.logprob(position, token)
        row.tokens.append(token)
        row.logprob += logprob
        if is_new and self._news is not None:
            self._news.append(NewToken(token, logprob))
        if reason := self._finish_reason(row.tokens, forced is not None, scores.best[position]):
            self._outputs[row.sample] = Output(
                row.tokens[1:], row.logprob, reason, self._news or []
            )
        return reason is None

    def _choose(self, row: Row, scores: Scores, position: int) -> int | None:
        if self.constraints.keeps_best(row.tokens, scores.best[position]):
            return scores.best[position]
        logits = self.constraints.apply([row.tokens], scores.logits[position : position + 1])[0]
        if not logits.isfinite().any():
            return None
        if self.decoding.do_sample:
            logits = logits + self._gumbel_noise(row, logits)
        return int(logits.argmax())

    def _gumbel_noise(self, row: Row, like: torch.Tensor) -> torch.Tensor:
        """The largest of logits plus this noise is a fair sample.

        It depends on the seed, the sample and the position alone, so neither a batch nor a replay
        changes it. Rounding matters only when the top two are level, which is not so for a draw
        against cumulative probabilities.
        """
        key = f"{self._seed} {row.sample} {len(row.tokens)}".encode()
        generator = torch.Generator(like.device)
        generator.manual_seed(int.from_bytes(hashlib.blake2b(key, digest_size=8).digest()))
        uniform = torch.rand(like.shape, generator=generator, device=like.device)
        return -(-uniform.clamp_(min=1e-20).log_()).log_()
