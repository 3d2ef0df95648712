"""What all decoding strategies share: a job's unfinished sequences, and the halves of a step."""

from abc import ABC, abstractmethod
from array import array
from dataclasses import dataclass, field

from seqserve.contract.generation import (
    DeadEnd,
    FinishReason,
    GenerateJob,
    NewToken,
    Output,
    TopLogprobs,
)
from seqserve.stages.generate.generation_config import ModelRules
from seqserve.stages.generate.scheduler.budget import JobSize
from seqserve.stages.generate.search.logits_processors import LogitsProcessors
from seqserve.stages.ops.sampler import SamplerInput, SamplerOutput

MIN_LOGPROB = -1e9  # stands for minus infinity, which JSON does not have


@dataclass(eq=False, slots=True)
class Sequence:
    """One unfinished output: a beam, a sample, or a branch of the answers that are scored."""

    tokens: list[int]  # begins with the decoder's start token
    logprobs: list[float] = field(default_factory=list)  # of the tokens after the start token
    tops: list[TopLogprobs] = field(default_factory=list)  # likewise, if `top_n_tokens` is set
    # The KV cache's block for each token. Forks share the array, so replace it and never change it.
    block_table: "array[int]" = field(default_factory=lambda: array("i"))
    num_cached: int = 0  # how many of the tokens have their keys and values in those blocks
    score: float = 0.0  # of a beam: its log probability, with the penalties in it
    sample_index: int = 0  # of a sample: which of the job's outputs it is
    lookahead: list[int] = field(default_factory=list)  # of a branch: known tokens to feed as well

    @property
    def has_uncached_past(self) -> bool:
        """Whether the cache lacks a token other than the last, which the next step feeds."""
        return self.num_cached < len(self.tokens) - 1


class Search(ABC):
    """The decoding of one job.

    In each step the decoder computes `rows` rows of logits for it. The engine calls `add_choices`,
    runs the sampler, and calls `advance`. The search is over when it has no `sequences` left.
    """

    # True if it scores given answers. Its sequences then differ in length, and may skip a step.
    is_scoring = False

    def __init__(self, job: GenerateJob, rules: ModelRules) -> None:
        self.job = job
        self.input_ids = job.ids
        self.decoding = decoding = job.decoding
        self.rules = rules
        self.processors = LogitsProcessors(rules, job)
        self.start_token = rules.start_token if job.start_token is None else job.start_token
        self.sequences = [Sequence([self.start_token])]
        self.draft: list[int] = []  # speculative tokens that follow the only sequence
        self.dead_end: DeadEnd | None = None  # the job's result, if every token was banned
        self.needs_exact_logits = self.is_scoring or decoding.do_sample or rules.renormalises
        self.size = JobSize(
            sequences=max(decoding.num_beams, decoding.num_return_sequences),
            input_tokens=len(job.ids),
            output_tokens=decoding.max_new_tokens,
        )
        self._top_n_choices: dict[int, int] = {}  # for each choice, that of its row's top tokens

    @property
    def rows(self) -> int:
        """How many rows of logits the next step needs."""
        return len(self.sequences) + len(self.draft)

    @property
    def steady_steps(self) -> int:
        """For how many steps it has one row, and a choice that does not depend on its tokens."""
        return 0

    @abstractmethod
    def add_choices(self, sampler_input: SamplerInput, first_row: int) -> None:
        """Add the choices that this step needs. The search's logits begin at `first_row`."""

    @abstractmethod
    def advance(self, sampled: SamplerOutput, first_choice: int) -> None:
        """Extend the sequences. The results of the search's choices begin at `first_choice`."""

    @abstractmethod
    def outputs(self) -> list[Output]:
        """Return the finished outputs, once the search is over and unless it met a dead end."""

    def add_top_n_choices(
        self, sampler_input: SamplerInput, first_row: int, first_choice: int
    ) -> None:
        """Add a choice of the model's `top_n_tokens` for each row. Call it after `add_choices`."""
        first_top_n_choice = len(sampler_input)
        self._top_n_choices = {
            choice: first_top_n_choice + row - first_row
            for choice, row in enumerate(sampler_input.rows_from(first_choice), first_choice)
        }
        rows = range(first_row, first_row + self.rows)
        sampler_input.add_unprocessed(rows, self.decoding.top_n_tokens)

    def take_new_tokens(self) -> list[NewToken]:
        """Return the tokens that a streamed job has produced since the last call."""
        return []

    def _top_tokens(self, sampled: SamplerOutput, choice: int) -> TopLogprobs:
        """Return the model's likeliest tokens in a choice's row. `top_n_tokens` must be set."""
        top_n_choice = self._top_n_choices[choice]
        pairs = zip(sampled.tokens[top_n_choice], sampled.logprobs[top_n_choice], strict=True)
        top_tokens = [(token, max(logprob, MIN_LOGPROB)) for token, logprob in pairs]
        return top_tokens[: self.decoding.top_n_tokens]

    def _record_dead_end(self, tokens: list[int]) -> None:
        constraint = self.processors.constraint
        obstacle = constraint.dead_end_reason(tokens[1:]) if constraint else None
        self.dead_end = DeadEnd(len(tokens) - 1, obstacle)

    def _finish_reason(
        self, tokens: list[int], was_forced: bool, argmax: int
    ) -> FinishReason | None:
        """Return why a sequence ends at its last token, or None if it goes on.

        `argmax` is the token that the model itself preferred in that place.
        """
        end_tokens = self.rules.end_tokens
        if tokens[-1] not in end_tokens:
            return "length" if len(tokens) > self.decoding.max_new_tokens else None
        if not was_forced:
            return "stop"
        # An end token that is forced at the limit cuts the output short, unless the constraint is
        # met and the model would have ended there too.
        constraint = self.processors.constraint
        if constraint and not constraint.accepts(tokens[1:-1]):
            return "length"
        return "stop" if argmax in end_tokens else "length"
