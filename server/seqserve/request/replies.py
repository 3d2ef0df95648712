"""The types of the replies. The front builds these very dicts, and /openapi.json is made from them.

A class's name and docstring and a field's description are published there. Notes for the reader of
this file are therefore comments.
"""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field, with_config
from typing_extensions import TypedDict  # pydantic cannot read Python 3.11's own

from seqserve.contract.generation import FinishReason

TgiErrorType = Literal["validation", "overloaded", "generation", "incomplete_generation"]
Truncated = Annotated[dict[str, int], Field(description="Tokens dropped, by part.")]


# The base of every reply type, so that no schema allows keys that it does not list.
@with_config(extra="forbid")
class Reply(TypedDict):
    pass


# What the two forms of an error have in common.
class _Problem(Reply):
    error: Annotated[str, Field(description="A sentence for a person.")]
    code: str
    details: list[dict[str, Any]]


class Refusal(_Problem):
    """Stands in for a prediction under `on_error=partial`."""

    id: NotRequired[str | float]
    answer: NotRequired[Annotated[str, Field(description="A failed parse, for a genienlp model.")]]
    score: NotRequired[dict[str, float]]


# The body of every reply whose status is an error.
class Error(_Problem):
    request_id: str


# A mention that the annotator found, and the catalog's entry for it if it was linked.
class Entity(Reply):
    text: str
    field: Annotated[str, Field(json_schema_extra={"enum": ["text", "context", "question"]})]
    start: Annotated[int, Field(description="In code points of the field as it was sent.")]
    end: int
    id: str | None
    title: str | None
    types: list[str]
    probability: float
    fields: NotRequired[Annotated[dict[str, str], Field(description="More of its catalog row.")]]
    catalog: NotRequired[Annotated[str, Field(description="Its catalog, where there are several.")]]
    answer_start: NotRequired[Annotated[int, Field(description="With `alignment`.")]]
    answer_end: NotRequired[int]


# A word of the input, and the word of the answer that it is aligned with.
class WordPair(Reply):
    start: Annotated[int, Field(description="In code points of the input.")]
    end: int
    answer_start: int
    answer_end: int


# One of the likeliest tokens at a step.
class TopToken(Reply):
    id: int
    text: str
    logprob: float


# A token of an answer, with the likeliest tokens at its step if they were asked for.
class AnswerToken(TopToken):
    top: NotRequired[list[TopToken]]


# One of the outputs for an instance.
class Candidate(Reply):
    answer: str
    finish_reason: FinishReason
    logprob: float
    score: dict[str, float]
    probability: NotRequired[Annotated[float, Field(description="Its share among `choices`.")]]
    tokens: NotRequired[list[AnswerToken]]


class Usage(Reply):
    input_tokens: int
    output_tokens: int


# A stretch of a field that the tokenizer drops, changes or does not know.
class Unreadable(Reply):
    field: str
    start: int
    end: int
    text: str


# Something doubtful about an answer. The underscore keeps it from hiding Python's Warning.
@with_config(extra="forbid", title="Warning")
class Warning_(Reply):
    code: str
    message: str
    start: NotRequired[Annotated[int, Field(description="In code points of the input.")]]
    end: NotRequired[int]


# One segment of a field that was split, with its own answer.
class AnswerSegment(Reply):
    start: Annotated[int, Field(description="In code points of the field that was split.")]
    end: int
    answer: str
    finish_reason: FinishReason
    logprob: float


# A stretch of the input whose translation a translation memory had.
class MemoryMatch(Reply):
    start: int
    end: int
    memory: Annotated[str, Field(description="The name of its file.")]


# What a reply has if its request redacts. Its other offsets then count in these texts.
class Redacted(Reply):
    redacted: NotRequired[Annotated[str, Field(description="The text that the generator read.")]]
    redacted_fields: NotRequired[
        Annotated[dict[str, str], Field(description="Each field, if the instance has several.")]
    ]


# The result for one instance: its best candidate, and what else is known of it.
class Prediction(Candidate, Redacted):
    id: NotRequired[str | float]
    entities: list[Entity]
    usage: Usage
    candidates: NotRequired[list[Candidate]]
    unsure_answer: NotRequired[Annotated[str, Field(description="What `fallback` stands for.")]]
    truncated: NotRequired[Truncated]
    segments: NotRequired[list[AnswerSegment]]
    unreadable: NotRequired[list[Unreadable]]
    warnings: NotRequired[list[Warning_]]
    detected_language: NotRequired[str]
    alignment: NotRequired[list[WordPair]]
    from_memory: NotRequired[list[MemoryMatch]]


# The reply to a predict request, with an entry for each instance.
class Predictions(Reply):
    predictions: list[Prediction | Refusal]


# A piece of a streamed answer.
class AnswerPart(Reply):
    text: str


# A stretch of one of an instance's fields, in code points.
class Span(Reply):
    field: str
    start: int
    end: int


# A glossary's term in the input, and the translation that it must get.
class Term(Span):
    translation: str


# An instance's length in tokens, and what the gate would do with it.
class Count(Redacted):
    tokens: Annotated[int, Field(description="Before any truncation or split.")]
    limit: int
    parts: dict[str, int]
    unreadable: list[Unreadable]
    truncated: NotRequired[Truncated]
    dropped: NotRequired[Annotated[list[Span], Field(description="What truncation cuts off.")]]
    pieces: NotRequired[int]
    segments: NotRequired[Annotated[list[Span], Field(description="Where its pieces are.")]]
    instruction: NotRequired[Annotated[str, Field(description="It goes with every piece.")]]
    is_translation: NotRequired[bool]
    protected: NotRequired[list[Span]]
    terms: NotRequired[list[Term]]
    refusal: NotRequired[Annotated[Refusal, Field(description="What predicting would get.")]]


# The reply to a count request, with an entry for each instance.
class Counts(Reply):
    counts: list[Count]


# One token of a model's input, and where it came from.
class InputToken(Reply):
    id: int
    text: str
    start: int
    stop: int
    added: Annotated[bool, Field(description="The server added it, and its start and stop are 0.")]
    part: Annotated[str, Field(json_schema_extra={"enum": ["text", "entities", "added"]})]


# The jobs of one request that a worker has.
class Holding(Reply):
    caller: str
    request_id: str
    jobs: int
    has_ended: Annotated[bool, Field(description="The request has, so its jobs are to go too.")]


_STAGES = ("annotate", "generate", "constraints", "documents", "patterns", "redaction")


# One worker process of a model's pools, or of a helper's.
class WorkerStatus(Reply):
    stage: Annotated[str, Field(json_schema_extra={"enum": [*_STAGES]})]
    pid: int | None
    helpers: Annotated[list[int], Field(description="The processes of its group's other ranks.")]
    device: str
    state: Literal["starting", "ready", "standby"]
    restarts: int
    cache_use: float
    holds: list[Holding]
    fallback: NotRequired[Annotated[str, Field(description="Why it lacks GPU kernels or graphs.")]]


# What one caller has in the queue.
class CallerStatus(Reply):
    caller: str
    requests: int
    instances: int
    running: Annotated[int, Field(description="Of its instances, those on a generator.")]
    seconds: Annotated[float, Field(description="The age of its oldest request.")]


# The entity catalog that a model's annotator has loaded.
class CatalogStatus(Reply):
    source: str
    entities: int | None
    loaded: str
    error: NotRequired[Annotated[str, Field(description="Why the latest reload failed.")]]


ModelTask = Literal["translate", "ask", "label", "entities"]
ModelState = Literal["ready", "loading", "unloaded", "failed"]


# One served name: its model, its limits and its workers.
class ModelStatus(Reply):
    name: str
    state: ModelState
    error: NotRequired[Annotated[str, Field(description="Why its last load failed.")]]
    memory: Annotated[int, Field(description="Bytes of its pools, which other names may share.")]
    model: str
    source: str | None
    dtype: str | None
    defaults: Annotated[
        dict[str, Any], Field(description="The decoding of a request that sets none.")
    ]
    reload_error: NotRequired[Annotated[str, Field(description="Why the last reload failed.")]]
    revision: Annotated[str | None, Field(description="A hash of all that decides its answers.")]
    weights: Annotated[str | None, Field(description="A hash of the generator's weights alone.")]
    digests: Annotated[dict[str, str], Field(description="What else a resumed run must share.")]
    engine: Literal["native", "transformers"] | None
    kernels: str | None
    inputs: Annotated[list[str], Field(description="The keys of an instance that suit it.")]
    fields: Annotated[list[str], Field(description="The prompt's placeholders.")]
    tasks: Annotated[list[ModelTask], Field(description="What it is for, with its best use first.")]
    labels: Annotated[list[str], Field(description="Its default `choices`.")]
    entity_types: Annotated[list[str], Field(description="Those that its tagger gives.")]
    languages: list[str]
    language_pairs: Annotated[list[str], Field(description="Those that it is known to do.")]
    adapters: list[str]
    annotators: Annotated[list[str], Field(description="Those that run, the strongest first.")]
    catalog: CatalogStatus | None
    limits: dict[str, float | None]
    workers: list[WorkerStatus]
    crashes: list[dict[str, Any]]


class Status(ModelStatus):
    """The first model's, or the one under /models/NAME/."""

    models: list[ModelStatus]
    helpers: Annotated[
        list[WorkerStatus], Field(description="For files, patterns, constraints and redaction.")
    ]
    callers: Annotated[list[CallerStatus], Field(description="Who is in the queue, largest first.")]
