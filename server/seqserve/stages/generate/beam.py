"""Beam search, with the same answers as transformers'."""

import math

import torch

from seqserve.contract.generation import DeadEnd, FinishReason, GenerateJob, Output
from seqserve.stages.generate.constraints import Constraints
from seqserve.stages.generate.scores import Scores
from seqserve.stages.generate.search import Row, Search


class BeamSearch(Search):
    def __init__(self, job: GenerateJob, constraints: Constraints) -> None:
        super().__init__(job, constraints)
        self._finished: list[tuple[float, Output]] = []  # best first, by normalised rank

    def advance(self, scores: Scores, first: int) -> None:
        width = self.decoding.num_beams
        forced = self.constraints.forced(self.rows[0].tokens)
        if forced is None:
            candidates = self._candidates(scores, first)
        else:
            candidates = [(row.rank, beam, forced) for beam, row in enumerate(self.rows)]
        going_on = []
        for place, (rank, beam, token) in enumerate(candidates):
            parent = self.rows[beam]
            logprob = parent.logprob + (
                scores.logprob(first + beam, token) if forced is None else 0
            )
            row = Row([*parent.tokens, token], logprob, rank, slot=parent.slot)
            reason = self._finish_reason(row.tokens, forced is not None, scores.best[first + beam])
            if reason is None:
                going_on.append(row)
            elif place < width:
                self._finish(row, reason)
            if len(going_on) == width:
                break
        if not going_on and not self._finished:
            self.dead_end = DeadEnd(len(self.rows[0].tokens) - 1)
        self.rows = going_on if going_on and self._can_improve(going_on[0]) else []

    def outputs(self) -> list[Output]:
        found = [finished for _, finished in self._finished]
        # Forced tokens and a tiny length can leave fewer distinct outputs than were asked for.
        return [found[min(i, len(found) - 1)] for i in range(self.decoding.num_return_sequences)]

    def _candidates(self, scores: Scores, first: int) -> list[tuple[float, int, int]]:
        """(rank, beam, token), best first: enough to fill the beams even if every end is there."""
        logprobs = scores.logits[first : first + len(self.rows)].log_softmax(dim=-1)
        logprobs = self.constraints.apply([row.tokens for row in self.rows], logprobs)
        ranks = torch.tensor([row.rank for row in self.rows], device=logprobs.device)
        totals = (logprobs + ranks[:, None]).flatten()  # [beams * vocabulary]
        count = max(2, 1 + len(self.constraints.rules.ends)) * self.decoding.num_beams
        top, indexes = totals.topk(min(count, len(totals)))
        return [
            (rank, *divmod(index, logprobs.shape[1]))
            for rank, index in zip(top.tolist(), indexes.tolist(), strict=True)
            if rank > -math.inf
        ]

    def _finish(self, row: Row, reason: FinishReason) -> None:
        rank = self._normalised(row.rank, max(1, len(row.tokens) - 1))
        self._finished.append((rank, Output(row.tokens[1:], row.logprob, reason)))
        self._finished.sort(key=lambda finished: -finished[0])
        del self._finished[self.decoding.num_beams :]

    def _can_improve(self, best: Row) -> bool:
        early_stopping = self.constraints.rules.early_stopping
        if len(self._finished) < self.decoding.num_beams:
            return True
        if early_stopping is True:
            return False
        hopes_for_length = early_stopping == "never" and self.decoding.length_penalty > 0
        length = self.decoding.max_new_tokens if hopes_for_length else len(best.tokens) - 1
        return self._normalised(best.rank, length) > self._finished[-1][0]

    def _normalised(self, rank: float, length: int) -> float:
        return rank / math.pow(length, self.decoding.length_penalty)
