"""One job's way from logits to tokens: what greedy search, sampling and beams share."""

from abc import ABC, abstractmethod
from array import array
from dataclasses import dataclass, field

from seqserve.contract.generation import (
    DeadEnd,
    FinishReason,
    GenerateJob,
    GenerateResult,
    NewToken,
    Output,
    Top,
)
from seqserve.stages.generate.generation_config import ModelRules
from seqserve.stages.generate.scheduler import Size
from seqserve.stages.generate.search.penalties import Penalties
from seqserve.stages.ops.choices import Choices, Chosen

LOWEST_LOGPROB = -1e9  # JSON has no infinity


@dataclass(eq=False, slots=True)
class Sequence:
    """One unfinished output: a beam or a sample."""

    tokens: list[int]  # begins with the decoder's start token
    logprobs: list[float] = field(default_factory=list)  # of the others
    tops: list[Top] = field(default_factory=list)
    ahead: list[int] = field(default_factory=list)  # given tokens, which its next step takes too
    rank: float = 0.0  # a beam's score, which has the penalties in it
    sample: int = 0
    # Where the decoder keeps its past. Forks share this, so it is replaced and never changed.
    pages: "array[int]" = field(default_factory=lambda: array("i"))
    cached: int = 0  # how many of its tokens those pages hold


class Search(ABC):
    scores = False  # given answers, whose sequences are at different places and may wait a step

    def __init__(self, job: GenerateJob, rules: ModelRules) -> None:
        self.job = job
        self.ids = ids = job.ids
        self.decoding = decoding = job.decoding
        self.rules = rules
        self.penalties = Penalties(rules, job)
        self.dead_end: DeadEnd | None = None
        self.start = rules.start if job.start is None else job.start
        self.sequences = [Sequence([self.start])]  # empty when the search is over
        self.top_choices: dict[int, int] = {}  # for each choice, the one with its row's top tokens
        self.draft: list[int] = []  # guesses at what follows the only sequence
        self.reads_all_logits = self.scores or decoding.do_sample or rules.renormalises
        most = max(decoding.num_beams, decoding.num_return_sequences)
        self.size = Size(most, len(ids), decoding.max_new_tokens)

    @property
    def rows(self) -> int:
        """How many rows of logits its next step takes."""
        return len(self.sequences) + len(self.draft)

    @abstractmethod
    def ask(self, choices: Choices, row: int) -> None:
        """Add what it needs chosen. Its logits start at `row`."""

    @abstractmethod
    def advance(self, chosen: Chosen, first: int) -> None:
        """Extend the sequences. What it asked for starts at `first`."""

    @abstractmethod
    def outputs(self) -> list[Output]: ...

    def result(self) -> GenerateResult:
        return self.dead_end or self.outputs()

    def take_news(self) -> list[NewToken]:
        """If it is streamed: the tokens not yet sent, each with its log probability."""
        return []

    def _top(self, chosen: Chosen, at: int) -> list[Top]:
        """What a choice adds to its sequence's `tops`."""
        if not (count := self.decoding.top_n_tokens):
            return []
        top = self.top_choices[at]
        pairs = zip(chosen.tokens[top], chosen.logprobs[top], strict=True)
        return [[(token, max(logprob, LOWEST_LOGPROB)) for token, logprob in pairs][:count]]

    def _give_up(self, tokens: list[int]) -> None:
        guide = self.penalties.guide
        self.dead_end = DeadEnd(len(tokens) - 1, guide.obstacle(tokens[1:]) if guide else None)

    def _finish_reason(self, tokens: list[int], was_forced: bool, best: int) -> FinishReason | None:
        ends, guide = self.rules.ends, self.penalties.guide
        if guide and was_forced and tokens[-1] in ends and not guide.accepts(tokens[1:-1]):
            return "length"
        # An end token that was forced in at the limit, against the model's choice, is a cut.
        if tokens[-1] in ends and (not was_forced or best in ends):
            return "stop"
        return (
            "length" if tokens[-1] in ends or len(tokens) > self.decoding.max_new_tokens else None
        )
