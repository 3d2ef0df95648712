"""The generate stage's jobs and results, and what the front learns about the model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

from seqserve.contract.parameters import Decoding
from seqserve.contract.wire import wire

FinishReason = Literal["stop", "length"]
EngineName = Literal["native", "transformers"]


Top = list[tuple[int, float]]  # the model's likeliest tokens at one place, with log probabilities
AttentionMap = list[list[tuple[int, float]]]  # for each token: input tokens, with their weights


@wire
@dataclass(frozen=True)
class Constraint:
    kind: str  # regex, json_schema or grammar
    text: str
    banned: tuple[str, ...] = ()  # a pattern steers clear of these from afar


@wire
@dataclass(frozen=True)
class GenerateJob:
    """Equal jobs are one input to the quarantine."""

    ids: list[int]
    decoding: Decoding
    # The front draws it where the caller gave none, so that a replay gives the same sample.
    drawn_seed: int | None = field(default=None, compare=False)
    stream: bool = field(default=False, compare=False)
    start: int | None = None  # in place of the model's decoder_start_token_id
    first: int | None = None  # in place of its forced_bos_token_id
    prefix: tuple[int, ...] = ()  # forced, in place of that. The decoding's lengths include it.
    adapter: str | None = None
    constraint: Constraint | None = None
    # Answers to score, in place of a search: the JSON of their ids, sorted, with no end token.
    # They follow `prefix`, and the best `num_return_sequences` are the result.
    answers: str | None = None
    # Cross-attention to return: the mean of these heads, or with none each head's own. They are
    # numbered through the layers.
    heads: list[int] | None = None
    # Whose caches it may use: its caller's, or with "" those for the server's own constraints.
    owner: str = field(default="", compare=False)
    constraint_bytes: int = field(default=0, compare=False)  # once compiled

    @property
    def seed(self) -> int | None:
        return self.drawn_seed if self.decoding.seed is None else self.decoding.seed


@wire
@dataclass(frozen=True)
class NewToken:
    """A streamed job sends lists of these as it goes."""

    id: int
    logprob: float
    top: Top = field(default_factory=list)


@wire
@dataclass(frozen=True)
class Output:
    tokens: list[int]  # without the decoder's start token
    logprobs: list[float]  # 0 for a token that was forced
    finish_reason: FinishReason
    tops: list[Top] = field(default_factory=list)  # one a token, if they were asked for
    answer: int | None = None  # which of the job's `answers` it is
    probability: float | None = None  # its share among them
    attention: list[AttentionMap] = field(default_factory=list)  # as the job's `heads` ask

    @property
    def logprob(self) -> float:
        return sum(self.logprobs)

    def steps(self) -> list[NewToken]:
        tops = self.tops or [[] for _ in self.tokens]
        return list(map(NewToken, self.tokens, self.logprobs, tops))

    @classmethod
    def of(cls, steps: list[NewToken], finish_reason: FinishReason) -> "Output":
        tops = [step.top for step in steps] if steps[0].top else []
        return cls([s.id for s in steps], [s.logprob for s in steps], finish_reason, tops)


@wire
@dataclass(frozen=True)
class DeadEnd:
    """Every token was banned, so the job has no answer. Its worker is none the worse."""

    after_tokens: int
    obstacle: str | None = None  # what is wrong with its constraint


GenerateResult = list[Output] | DeadEnd


@wire
@dataclass(frozen=True)
class ModelFacts:
    tokenizer: dict[str, Any]  # what `text.tokenizer.load_tokenizer` takes
    vocabulary: int  # rows of the encoder's embedding table
    output_vocabulary: int
    written: str | None  # what a Vocabulary takes, if the tokenizer's tokens simply join
    forced_first: int | None
    encoder_positions: int | None  # None: there is no table to index out of
    decoder_positions: int | None
    input_tokens: int  # the default limit
    defaults: dict[str, Any]  # fields of Decoding that the generation config sets
    saved_length: int | None  # new tokens, by the config's max_length
    architecture: dict[str, Any]  # model_type and task_specific_params
    engine: EngineName
    kernels: str | None  # the instruction set of the compiled CPU kernels, if they run
    dtype: str  # on a GPU, auto is decided by each worker
    gpus: int
    checksum: int  # of the weights, so that a new template cannot bring in other ones
    warnings: list[str]  # for the log


class GeneratorConfig(TypedDict):
    """What the generate stage loads. Folders are local, and the rest are the settings."""

    folder: str
    devices: Sequence[str]
    dtype: str
    engine: str
    kernels: str
    drafts: bool
    draft_history: bool
    int8_drafts: bool | None
    max_batch_tokens: int
    sizes_cache: NotRequired[bool]  # a GPU's free memory replaces max_batch_tokens
    rehearses: NotRequired[bool]  # a CPU takes a GPU's path, in Triton's interpreter
    tokenizer: NotRequired[str]
    merged: NotRequired[str]  # an adapter that becomes part of the weights
    adapters: NotRequired[dict[str, str]]
    base: NotRequired[str]  # of a genienlp checkpoint
    checkpoint: NotRequired[str]


class Description(NamedTuple):
    """What transformers says of a model, as plain JSON."""

    config: dict[str, Any]
    generation: dict[str, Any]
    tokenizer: dict[str, Any]  # as in ModelFacts
    written: str | None
    hello: list[int]
    input_vocabulary: int
    output_vocabulary: int
    encoder_positions: int | None
    decoder_positions: int | None
    input_tokens: int
    gpus: int
