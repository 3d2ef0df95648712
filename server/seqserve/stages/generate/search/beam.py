"""Beam search, which gives the same answers as transformers' does."""

import math

from seqserve.contract.generation import FinishReason, GenerateJob, Output
from seqserve.stages.generate.generation_config import ModelRules
from seqserve.stages.generate.search.base import MIN_LOGPROB, Search, Sequence
from seqserve.stages.ops.sampler import LOGPROBS, RENORMALISED, SamplerInput, SamplerOutput


class BeamSearch(Search):
    """Keeps the `num_beams` best sequences, until none can beat those that have finished."""

    def __init__(self, job: GenerateJob, rules: ModelRules) -> None:
        super().__init__(job, rules)
        self._finished: list[tuple[float, Output]] = []  # with normalised scores, best first
        # One beam's best tokens must be able to fill all beams, even if they include every end.
        self._tokens_per_beam = job.decoding.num_beams + len(rules.end_tokens)

    def add_choices(self, sampler_input: SamplerInput, first_row: int) -> None:
        sampler_input.top_count = max(sampler_input.top_count, self._tokens_per_beam)
        if self.rules.renormalises:
            score_kind, tokens_read = RENORMALISED, 0  # each score then depends on all the others
        else:
            score_kind, tokens_read = LOGPROBS, self._tokens_per_beam
        for row, beam in enumerate(self.sequences, first_row):
            self.processors.add_choice(sampler_input, row, beam.tokens, tokens_read, score_kind)

    def advance(self, sampled: SamplerOutput, first_choice: int) -> None:
        num_beams = self.decoding.num_beams
        was_forced = self.processors.forced_token(self.sequences[0].tokens) is not None
        candidates = sorted(  # best first
            (-beam.score - token_score, choice, rank)
            for choice, beam in enumerate(self.sequences, first_choice)
            for rank, token_score in enumerate(sampled.scores[choice][: self._tokens_per_beam])
            if token_score > -math.inf
        )
        next_beams = []
        for overall_rank, (negated_score, choice, rank) in enumerate(candidates):
            parent = self.sequences[choice - first_choice]
            tokens = [*parent.tokens, sampled.tokens[choice][rank]]
            logprob = 0.0 if was_forced else max(sampled.logprobs[choice][rank], MIN_LOGPROB)
            tops = parent.tops
            if self.decoding.top_n_tokens:
                tops = [*tops, self._top_tokens(sampled, choice)]
            beam = Sequence(tokens, [*parent.logprobs, logprob], tops, parent.block_table)
            beam.num_cached = len(parent.tokens)
            beam.score = -negated_score
            reason = self._finish_reason(tokens, was_forced, sampled.argmax[choice])
            if reason is None:
                next_beams.append(beam)
            elif overall_rank < num_beams:
                self._finish(beam, reason)
            if len(next_beams) == num_beams:
                break
        if not next_beams and not self._finished:
            self._record_dead_end(self.sequences[0].tokens)
        self.sequences = next_beams if next_beams and self._can_improve(next_beams[0]) else []

    def outputs(self) -> list[Output]:
        count = self.decoding.num_return_sequences
        outputs = [output for _, output in self._finished[:count]]
        # Forced tokens and a tiny length can leave too few distinct outputs. The last is repeated.
        return outputs + [outputs[-1]] * (count - len(outputs))

    def _finish(self, beam: Sequence, reason: FinishReason) -> None:
        score = self._normalise(beam.score, len(beam.tokens) - 1)
        self._finished.append((score, Output(beam.tokens[1:], beam.logprobs, reason, beam.tops)))
        self._finished.sort(key=lambda scored_output: -scored_output[0])
        del self._finished[self.decoding.num_beams :]

    def _can_improve(self, best_beam: Sequence) -> bool:
        """Return whether to go on, by transformers' three modes of `early_stopping`."""
        decoding = self.decoding
        if self._is_settled(best_beam):
            return False
        if len(self._finished) < decoding.num_beams:
            return True
        if decoding.early_stopping is True:
            return False
        if decoding.early_stopping == "never" and decoding.length_penalty > 0:
            length = decoding.max_new_tokens  # at which the beam's score would be highest
        else:
            length = len(best_beam.tokens) - 1
        worst_finished_score = self._finished[-1][0]
        return self._normalise(best_beam.score, length) > worst_finished_score

    def _is_settled(self, best_beam: Sequence) -> bool:
        """Return whether no beam could ever pass the outputs that will be returned.

        transformers goes on until it has `num_beams` outputs, and then returns the same ones.
        """
        wanted = self.decoding.num_return_sequences
        if len(self._finished) < wanted or self.processors.can_raise_scores:
            return False
        lengths = (len(best_beam.tokens), self.decoding.max_new_tokens)
        best_possible = max(self._normalise(best_beam.score, length) for length in lengths)
        return best_possible < self._finished[wanted - 1][0]

    def _normalise(self, score: float, length: int) -> float:
        """Apply the length penalty to a score. The job's forced prefix does not count as length."""
        return score / math.pow(max(1, length - len(self.job.prefix)), self.decoding.length_penalty)
