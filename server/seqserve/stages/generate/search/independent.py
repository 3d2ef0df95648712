"""Greedy search and sampling, in which each sequence grows without regard to the others."""

import hashlib
import math
from dataclasses import replace

from seqserve.contract.generation import GenerateJob, NewToken, Output
from seqserve.stages.generate.generation_config import ModelRules
from seqserve.stages.generate.search.base import MIN_LOGPROB, Search, Sequence
from seqserve.stages.generate.search.logits_processors import sampling_params
from seqserve.stages.ops.sampler import NO_SAMPLING, SamplerInput, SamplerOutput


class IndependentSearch(Search):
    """Produces one greedy output, or any number of samples. It verifies drafts, and can stream."""

    def __init__(self, job: GenerateJob, rules: ModelRules, already_streamed: list[int]) -> None:
        """A job that is replayed after a crash is forced to begin with `already_streamed`."""
        super().__init__(job, rules)
        self._sampling = NO_SAMPLING
        if job.decoding.do_sample:
            self._sampling = sampling_params(rules, job.decoding)
        self._already_streamed = already_streamed
        self._new_tokens: list[NewToken] = []  # yet to be streamed
        self._outputs: dict[int, Output] = {}  # by sample index

    @property
    def steady_steps(self) -> int:
        decoding, length = self.decoding, len(self.sequences[0].tokens)
        # A stream's first token is not kept waiting, and its replay is forced.
        is_urgent_or_forced = self.job.stream and length <= 1 + len(self._already_streamed)
        if decoding.do_sample or decoding.top_n_tokens or is_urgent_or_forced:
            return 0
        return self.processors.steady_steps(length)

    def add_choices(self, sampler_input: SamplerInput, first_row: int) -> None:
        tokens = self.sequences[0].tokens
        if len(tokens) == 1:  # in the first step, all samples are drawn from one row
            for sample_index in range(self.decoding.num_return_sequences):
                self._add_choice(sampler_input, first_row, tokens, sample_index)
        else:
            for row, sequence in enumerate(self.sequences, first_row):
                self._add_choice(sampler_input, row, sequence.tokens, sequence.sample_index)
        for length in range(1, len(self.draft) + 1):
            self._add_choice(sampler_input, first_row + length, tokens + self.draft[:length], 0)

    def advance(self, sampled: SamplerOutput, first_choice: int) -> None:
        sequences = self.sequences
        if len(sequences[0].tokens) == 1:
            sequences = self._fork_samples(sequences[0])
        self.sequences = []
        for choice, sequence in enumerate(sequences, first_choice):
            if self._extend(sequence, sampled, choice):
                self.sequences.append(sequence)
        # The logits that follow a drafted token are valid only if that token was the one chosen.
        for choice, drafted_token in enumerate(self.draft, first_choice + 1):
            if not self.sequences or self.sequences[0].tokens[-1] != drafted_token:
                break
            if not self._extend(self.sequences[0], sampled, choice):
                self.sequences = []

    def take_new_tokens(self) -> list[NewToken]:
        if not self._new_tokens:
            return []
        new_tokens, self._new_tokens = self._new_tokens, []
        return new_tokens

    def outputs(self) -> list[Output]:
        return [self._outputs[sample_index] for sample_index in sorted(self._outputs)]

    def _fork_samples(self, root: Sequence) -> list[Sequence]:
        return [
            replace(root, tokens=root.tokens[:], logprobs=[], tops=[], sample_index=sample_index)
            for sample_index in range(self.decoding.num_return_sequences)
        ]

    def _add_choice(
        self, sampler_input: SamplerInput, row: int, tokens: list[int], sample_index: int
    ) -> None:
        if len(tokens) <= len(self._already_streamed):
            sampler_input.add(row, forced_token=self._already_streamed[len(tokens) - 1])
        elif self.decoding.do_sample:
            noise = self._noise(sample_index, position=len(tokens))
            self.processors.add_choice(
                sampler_input, row, tokens, tokens_read=0, sampling=self._sampling, noise=noise
            )
        else:
            self.processors.add_choice(sampler_input, row, tokens, tokens_read=1)

    def _noise(self, sample_index: int, position: int) -> int:
        """Return the 64 bits that seed the Gumbel noise for one token.

        The sampler adds the noise to the scores, whose largest is then a fair sample. The bits
        depend only on the seed, the sample and the position, so neither batching nor a replay
        changes them. Rounding then matters only when the top two scores are level, which is not so
        for a draw against cumulative probabilities.
        """
        key = f"{self.job.seed} {sample_index} {position}".encode()
        return int.from_bytes(hashlib.blake2b(key, digest_size=8).digest())

    def _extend(self, sequence: Sequence, sampled: SamplerOutput, choice: int) -> bool:
        """Append the chosen token to a sequence, and return whether the sequence goes on."""
        tokens = sequence.tokens
        if sampled.scores[choice][0] == -math.inf:
            self._record_dead_end(tokens)
            return False
        was_forced = self.processors.forced_token(tokens) is not None
        logprob = 0.0 if was_forced else max(sampled.logprobs[choice][0], MIN_LOGPROB)
        sequence.num_cached = len(tokens)
        tokens.append(sampled.tokens[choice][0])
        sequence.logprobs.append(logprob)
        if self.decoding.top_n_tokens:
            sequence.tops.append(self._top_tokens(sampled, choice))
        if self.job.stream and len(tokens) - 1 > len(self._already_streamed):
            top_tokens = sequence.tops[-1] if sequence.tops else []
            self._new_tokens.append(NewToken(tokens[-1], logprob, top_tokens))
        reason = self._finish_reason(tokens, was_forced, sampled.argmax[choice])
        if reason is None:
            return True
        output = Output(tokens[1:], sequence.logprobs, reason, sequence.tops)
        self._outputs[sequence.sample_index] = output
        return False
