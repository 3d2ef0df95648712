"""What crosses between the front and the generate stage: its config, its jobs and their results."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

from seqserve.contract.parameters import Decoding
from seqserve.contract.wire import wire

FinishReason = Literal["stop", "length"]
EngineName = Literal["native", "transformers"]

# The model's likeliest tokens at one position, each with its log probability.
TopLogprobs = list[tuple[int, float]]
# For each output token, the positions of the input that it attends to, each with its weight.
AttentionMap = list[list[tuple[int, float]]]


@wire
@dataclass(frozen=True)
class Constraint:
    """A language that the whole answer must belong to."""

    kind: str  # regex, json_schema or grammar
    text: str
    # Phrases that are compiled into a pattern too, so that decoding steers clear of them early.
    banned: tuple[str, ...] = ()


@wire
@dataclass(frozen=True)
class GenerateJob:
    """One input, and how to decode it. The quarantine takes equal jobs for the same input."""

    ids: list[int]
    decoding: Decoding
    # The front draws a seed if the caller gave none, so that a replay gives the same sample.
    drawn_seed: int | None = field(default=None, compare=False)
    stream: bool = field(default=False, compare=False)
    start_token: int | None = None  # replaces the model's decoder_start_token_id
    first_token: int | None = None  # replaces the model's forced_bos_token_id
    # Tokens that the output must begin with, in place of a forced first token. They count towards
    # the decoding's lengths.
    prefix: tuple[int, ...] = ()
    adapter: str | None = None
    constraint: Constraint | None = None
    # Answers to score instead of generating, as the JSON of a sorted list of lists of ids. Each
    # follows `prefix` and has no end token. The best `num_return_sequences` are the result.
    answers: str | None = None
    # If this is set, outputs come with cross-attention: the mean of these heads, or for an empty
    # list, that of every head. Heads are numbered through the decoder's layers.
    attention_heads: list[int] | None = None
    # Whose caches the job may use: its caller's, or with "" those of the server's own constraints.
    owner: str = field(default="", compare=False)
    constraint_bytes: int = field(default=0, compare=False)  # the constraint's size when compiled

    @property
    def seed(self) -> int | None:
        """The caller's seed, or else the one that the front drew."""
        return self.drawn_seed if self.decoding.seed is None else self.decoding.seed


@wire
@dataclass(frozen=True)
class NewToken:
    """One token of an output. A streamed job sends lists of these as it goes."""

    id: int
    logprob: float
    top: TopLogprobs = field(default_factory=list)


@wire
@dataclass(frozen=True)
class Output:
    """One finished sequence of a job."""

    tokens: list[int]  # without the decoder's start token
    logprobs: list[float]  # 0 for a token that was forced
    finish_reason: FinishReason
    tops: list[TopLogprobs] = field(default_factory=list)  # by token, if `top_n_tokens` was set
    answer: int | None = None  # its index in the job's `answers`
    probability: float | None = None  # its share of the probability of all those answers
    attention: list[AttentionMap] = field(default_factory=list)  # as the job's `heads` asked

    @property
    def logprob(self) -> float:
        """The log probability of the whole sequence."""
        return sum(self.logprobs)

    def as_new_tokens(self) -> list[NewToken]:
        """Return the tokens in the form in which they would have been streamed."""
        tops = self.tops or [[] for _ in self.tokens]
        return list(map(NewToken, self.tokens, self.logprobs, tops))

    @classmethod
    def from_new_tokens(cls, new_tokens: list[NewToken], finish_reason: FinishReason) -> "Output":
        """Return the output that consists of these streamed tokens. There must be at least one."""
        return cls(
            tokens=[token.id for token in new_tokens],
            logprobs=[token.logprob for token in new_tokens],
            finish_reason=finish_reason,
            tops=[token.top for token in new_tokens] if new_tokens[0].top else [],
        )


@wire
@dataclass(frozen=True)
class DeadEnd:
    """The result of a job in which every next token was banned. Its worker is fine."""

    after_tokens: int
    obstacle: str | None = None  # what is wrong with the job's constraint, if that is the cause


GenerateResult = list[Output] | DeadEnd


@wire
@dataclass(frozen=True)
class ModelFacts:
    """What the front learns about a generator once it has loaded."""

    tokenizer: dict[str, Any]  # the export that the front builds its tokenizer from
    vocabulary: int  # the rows of the encoder's embedding table
    output_vocabulary: int  # the decoder's logits
    # The JSON that a `Vocabulary` is built from. None if decoding is more than joining tokens.
    token_bytes: str | None
    forced_first: int | None  # the generation config's forced_bos_token_id
    encoder_positions: int | None  # None if there is no table of positions to index out of
    decoder_positions: int | None
    input_tokens: int  # the default limit on an input's length
    defaults: dict[str, Any]  # the fields of Decoding that the generation config sets
    saved_length: int | None  # the new tokens that the generation config's max_length allows
    architecture: dict[str, Any]  # the config's model_type and task_specific_params
    engine: EngineName
    kernels: str | None  # the instruction set of the compiled CPU kernels, if they run
    dtype: str  # "auto" if it is left to each worker on a GPU
    gpus: int
    checksum: int  # of the weights, so that a new template cannot bring in other weights
    warnings: list[str]  # for the log


class GeneratorConfig(TypedDict):
    """What the generate stage loads. Folders are local, and most other keys are settings."""

    folder: str
    devices: Sequence[str]
    dtype: str
    engine: str
    kernels: str
    drafts: bool
    draft_history: bool
    int8_drafts: bool | None
    max_batch_tokens: int
    sizes_cache: NotRequired[bool]  # if true, a GPU's free memory overrides max_batch_tokens
    max_card_bytes: NotRequired[int]  # for a worker and its standby together
    tokenizer: NotRequired[str]  # its folder, if that is not the model's
    merged: NotRequired[str]  # the folder of an adapter that becomes part of the weights
    adapters: NotRequired[dict[str, str]]  # the folders of those that jobs choose by name
    base: NotRequired[str]  # the folder of a genienlp checkpoint's base model
    checkpoint: NotRequired[str]  # the name of that checkpoint's file


class GeneratorDescription(NamedTuple):
    """What transformers says about a model, as plain JSON. `ModelFacts` explains most fields."""

    config: dict[str, Any]
    generation: dict[str, Any]  # the generation config
    tokenizer: dict[str, Any]
    token_bytes: str | None  # the JSON that a `Vocabulary` is built from
    hello_ids: list[int]  # "hello", tokenized
    input_vocabulary: int
    output_vocabulary: int
    encoder_positions: int | None
    decoder_positions: int | None
    input_tokens: int
    gpus: int
