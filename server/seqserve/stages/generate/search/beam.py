"""Beam search, with the same answers as transformers'."""

import math

from seqserve.contract.generation import FinishReason, GenerateJob, Output
from seqserve.stages.generate.generation_config import ModelRules
from seqserve.stages.generate.search.base import LOWEST_LOGPROB, Search, Sequence
from seqserve.stages.ops.choices import LOGPROBS, RENORMALISED, Choices, Chosen


class BeamSearch(Search):
    def __init__(self, job: GenerateJob, rules: ModelRules) -> None:
        super().__init__(job, rules)
        self._finished: list[tuple[float, Output]] = []  # best first, by normalised rank
        # One beam's best tokens must fill all the beams, even if every end is among them.
        self._wanted = job.decoding.num_beams + len(rules.ends)

    def ask(self, choices: Choices, row: int) -> None:
        choices.count = max(choices.count, self._wanted)
        scale, wanted = (RENORMALISED, 0) if self.rules.renormalises else (LOGPROBS, self._wanted)
        for number, beam in enumerate(self.sequences, row):
            self.penalties.ask(choices, number, beam.tokens, wanted, scale=scale)

    def advance(self, chosen: Chosen, first: int) -> None:
        width, length = self.decoding.num_beams, len(self.sequences[0].tokens)
        was_forced = self.penalties.forced(self.sequences[0].tokens) is not None
        candidates = sorted(
            (-beam.rank - score, at, place)
            for at, beam in enumerate(self.sequences, first)
            for place, score in enumerate(chosen.scores[at][: self._wanted])
            if score > -math.inf
        )
        going_on = []
        for order, (cost, at, place) in enumerate(candidates):
            parent = self.sequences[at - first]
            tokens = [*parent.tokens, chosen.tokens[at][place]]
            logprob = 0.0 if was_forced else max(chosen.logprobs[at][place], LOWEST_LOGPROB)
            logprobs, tops = [*parent.logprobs, logprob], parent.tops + self._top(chosen, at)
            beam = Sequence(tokens, logprobs, tops, [], -cost, 0, parent.pages, length)
            reason = self._finish_reason(tokens, was_forced, chosen.best[at])
            if reason is None:
                going_on.append(beam)
            elif order < width:
                self._finish(beam, reason)
            if len(going_on) == width:
                break
        if not going_on and not self._finished:
            self._give_up(self.sequences[0].tokens)
        self.sequences = going_on if going_on and self._can_improve(going_on[0]) else []

    def outputs(self) -> list[Output]:
        found = [finished for _, finished in self._finished]
        # Forced tokens and a tiny length can leave fewer distinct outputs than were asked for.
        return [found[min(i, len(found) - 1)] for i in range(self.decoding.num_return_sequences)]

    def _finish(self, beam: Sequence, reason: FinishReason) -> None:
        rank = self._normalised(beam.rank, len(beam.tokens) - 1)
        self._finished.append((rank, Output(beam.tokens[1:], beam.logprobs, reason, beam.tops)))
        self._finished.sort(key=lambda finished: -finished[0])
        del self._finished[self.decoding.num_beams :]

    def _can_improve(self, best: Sequence) -> bool:
        early_stopping = self.decoding.early_stopping
        if len(self._finished) < self.decoding.num_beams:
            return True
        if early_stopping is True:
            return False
        hopes_for_length = early_stopping == "never" and self.decoding.length_penalty > 0
        length = self.decoding.max_new_tokens if hopes_for_length else len(best.tokens) - 1
        return self._normalised(best.rank, length) > self._finished[-1][0]

    def _normalised(self, rank: float, length: int) -> float:
        return rank / math.pow(max(1, length - len(self.job.prefix)), self.decoding.length_penalty)
