"""The replies, as /openapi.json describes them. The tests hold the real ones to these."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Counts = dict[str, int]


class _Reply(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Refusal(_Reply):
    """Stands in for a prediction under `on_error=partial`."""

    error: str
    code: str
    details: list[dict[str, Any]]
    answer: str = Field("", description="A failed parse, for a genienlp model.")
    score: dict[str, float] = {}


class Error(_Reply):
    error: str = Field(description="A sentence for a person.")
    code: str
    details: list[dict[str, Any]]
    request_id: str


class TgiError(Error):
    error_type: Literal["validation", "overloaded", "generation", "incomplete_generation"]


class Entity(_Reply):
    text: str
    field: Literal["text", "context", "question"]
    start: int = Field(description="In code points of the field as it was sent.")
    end: int
    id: str | None
    title: str | None
    types: list[str]
    probability: float


class Candidate(_Reply):
    answer: str
    finish_reason: Literal["stop", "length"]
    logprob: float
    score: dict[str, float]


class Usage(_Reply):
    input_tokens: int
    output_tokens: int


class Prediction(Candidate):
    entities: list[Entity]
    usage: Usage
    candidates: list[Candidate] = []
    truncated: Counts = Field({}, description="Tokens dropped, by part.")


class Predictions(_Reply):
    predictions: list[Prediction | Refusal]


class Worker(_Reply):
    stage: Literal["annotate", "generate"]
    pid: int | None
    device: str
    state: Literal["starting", "ready", "standby"]
    restarts: int


class Status(_Reply):
    model: str
    engine: Literal["native", "transformers"] | None
    limits: dict[str, float | None]
    workers: list[Worker]
    crashes: list[dict[str, Any]]


class Alive(_Reply):
    status: Literal["alive"]


class Token(_Reply):
    id: int
    logprob: float
    special: bool
    text: str = Field(description="Whole characters. The tokens' texts join to the answer.")


class StreamDetails(_Reply):
    finish_reason: Literal["eos_token", "length", "stop_sequence"]
    generated_tokens: int
    input_length: int
    seed: int | None
    entities: list[Entity]


class Details(StreamDetails):
    prefill: list[Token] = Field(max_length=0)
    tokens: list[Token]


class Generated(_Reply):
    generated_text: str
    details: Details | None = None
    truncated: Counts = {}


class StreamEvent(_Reply):
    """The last one has `generated_text`."""

    index: int
    token: Token
    generated_text: str | None
    details: StreamDetails | None
    truncated: Counts = {}


class InputToken(_Reply):
    id: int
    text: str
    start: int
    stop: int
    added: bool = Field(description="The server added it, and its start and stop are 0.")
    part: Literal["text", "entities", "added"]


class Info(_Reply):
    model_id: str
    model_pipeline_tag: str
    max_concurrent_requests: int
    max_best_of: int
    max_stop_sequences: int
    max_input_tokens: int
    max_total_tokens: int
    validation_workers: int
    max_client_batch_size: int
    router: str
    version: str
