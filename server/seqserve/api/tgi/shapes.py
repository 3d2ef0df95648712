"""The bodies and replies of TGI's routes, and how a body becomes a request to the Service."""

import contextlib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field, create_model

from seqserve.request.errors import RequestError, invalid
from seqserve.request.parameters import ParametersOnTgi
from seqserve.request.replies import (
    Entity,
    Error,
    Reply,
    TgiErrorType,
    Truncated,
    Unreadable,
    Warning_,
)
from seqserve.request.schema import Request, parse_json
from seqserve.request.shape import Integer, Shape, non_null_fields
from seqserve.text.stream_text import Token

# Clients send these parameters even when they do not use them. Each is accepted only with its
# neutral value, which is the one that asks for nothing, unless it is declared for these routes.
_NEUTRAL_VALUES = {
    "decoder_input_details": False,
    "frequency_penalty": 0,
    "num_beams": 1,
    "watermark": False,
}
_UNSUPPORTED = {
    name: neutral
    for name, neutral in _NEUTRAL_VALUES.items()
    if name not in ParametersOnTgi.model_fields
}
_UNSUPPORTED_FIELD: Any = (
    Any,
    Field(None, description="Refused, unless its value asks for nothing."),
)
_CommonParameters: Any = create_model(
    "_CommonParameters", __base__=ParametersOnTgi, **dict.fromkeys(_UNSUPPORTED, _UNSUPPORTED_FIELD)
)


# Requests


class TgiGrammar(Shape):
    """A constraint on the answer, which is a regular expression or a JSON Schema."""

    type: Literal["json", "json_schema", "regex"]
    value: str | dict[str, Any]

    def to_parameters(self) -> dict[str, Any]:
        """Return the same constraint as `regex` or `json_schema`. Raises InvalidRequestError."""
        if self.type == "regex":
            if not isinstance(self.value, str):
                raise invalid("parameters.grammar.value", "should be a pattern")
            return {"regex": self.value}
        schema = self.value
        if isinstance(schema, str):
            with contextlib.suppress(RequestError):  # a string that is not JSON is refused below
                schema = parse_json(schema.encode())
        if not isinstance(schema, dict):
            raise invalid("parameters.grammar.value", "should be a JSON Schema")
        if self.type == "json_schema":  # this type may wrap it, as {"name": ..., "schema": ...}
            return {"json_schema": schema.get("schema", schema)}
        return {"json_schema": schema}


class TgiParameters(_CommonParameters):  # type: ignore[misc]
    """TGI's parameters, and those of seqserve's that apply to these routes."""

    adapter_id: str | None = Field(default=None, max_length=64, description="As `adapter`.")
    best_of: Integer | None = Field(
        default=None, ge=1, description="The likeliest of these samples."
    )
    grammar: TgiGrammar | str | None = Field(default=None, description="TGI's, or Lark's text.")
    return_full_text: bool | None = None
    truncate: Integer | None = Field(default=None, ge=1, description="Keep the last tokens only.")

    def to_parameters(self) -> dict[str, Any]:
        """Return these as the parameters of a prediction. Raises InvalidRequestError."""
        for name, neutral in _UNSUPPORTED.items():
            if getattr(self, name) not in (None, neutral):
                raise invalid(f"parameters.{name}", "is not supported on this route. Leave it out")
        parameters = {
            name: value
            for name, value in non_null_fields(self).items()
            if name in ParametersOnTgi.model_fields
        }
        # In TGI, any of these turns sampling on.
        warpers = (self.temperature, self.top_p, self.typical_p)
        if self.top_k or any(value not in (None, 1) for value in warpers):
            parameters.setdefault("do_sample", True)
        if isinstance(self.grammar, TgiGrammar):
            del parameters["grammar"]
            parameters |= self.grammar.to_parameters()
        if self.adapter_id:
            parameters["adapter"] = self.adapter_id
        return parameters | {"num_beams": 1, "num_return_sequences": 1, "on_error": "fail"}


class HubOptions(Shape):
    """Options for Hugging Face's hosted API. They have no effect here."""

    wait_for_model: bool | None = None
    use_cache: bool | None = None
    use_gpu: bool | None = None


class TgiBody(Shape):
    """A request to generate from one text."""

    inputs: str
    options: HubOptions | None = None
    parameters: TgiParameters | None = None
    stream: bool | None = Field(default=None, description="Read by `POST /` alone.")

    def parameters_or_defaults(self) -> TgiParameters:
        """Return the parameters, with every field None if the body has none."""
        return self.parameters or TgiParameters()

    def to_request(self, model: str | None) -> Request:
        """Return this as a request to the model of this name. Raises InvalidRequestError."""
        if not self.inputs.strip():
            raise invalid("inputs", "is empty")
        parameters = self.parameters_or_defaults()
        return Request(
            [self.inputs],
            parameters.to_parameters(),
            keep_last=parameters.truncate,
            how_to_truncate="set truncate",
            model=model,
        )


# Replies


class TgiError(Error):
    """An error, with the type by which Hugging Face's client picks its exception."""

    error_type: TgiErrorType


def error_body(error: RequestError) -> TgiError:
    """Return the body with which TGI's routes report an error."""
    return {**error.body(), "error_type": error.tgi_type}


class StreamDetails(Reply):
    """The details of an answer, without its tokens, which a stream has already sent."""

    finish_reason: Literal["eos_token", "length", "stop_sequence"]
    generated_tokens: int
    input_length: int
    seed: int | None
    entities: list[Entity]
    probability: NotRequired[float]


class Sample(Reply):
    """One of the samples of `best_of` that was not the best."""

    finish_reason: Literal["eos_token", "length", "stop_sequence"]
    generated_tokens: int
    seed: int | None
    prefill: Annotated[list[Token], Field(max_length=0)]
    tokens: list[Token]
    top_tokens: NotRequired[list[list[Token]]]
    generated_text: str


class Details(StreamDetails):
    """The details of an answer, with its tokens. `prefill` is always empty."""

    prefill: Annotated[list[Token], Field(max_length=0)]
    tokens: list[Token]
    top_tokens: NotRequired[list[list[Token]]]
    best_of_sequences: NotRequired[list[Sample]]


class ExtraKeys(Reply):
    """The keys of a prediction that TGI has no place for. They go at the top level of a reply."""

    truncated: NotRequired[Truncated]
    unreadable: NotRequired[list[Unreadable]]
    warnings: NotRequired[list[Warning_]]
    detected_language: NotRequired[str]
    redacted: NotRequired[str]


def extra_keys(prediction: Mapping[str, Any]) -> Any:
    """Return the ExtraKeys of a prediction, leaving out those that are empty."""
    return {name: prediction[name] for name in ExtraKeys.__optional_keys__ if prediction.get(name)}


class Generated(ExtraKeys):
    """The answer to a request that is not streamed."""

    generated_text: str
    details: NotRequired[Details | None]


class StreamEvent(ExtraKeys):
    """One token of a stream. Only the last event has `generated_text` and `details`."""

    index: int
    token: Token
    top_tokens: NotRequired[list[Token]]
    generated_text: str | None
    details: StreamDetails | None


class Info(Reply):
    """The model and its limits, under TGI's names."""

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
