"""The bodies and replies of text-generation-inference, and what a body means here."""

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
from seqserve.request.shape import Integer, Shape, given
from seqserve.text.stream_text import Token

# What these routes cannot do, each with the value that asks for nothing.
_NEUTRAL = {
    "decoder_input_details": False,
    "frequency_penalty": 0,
    "num_beams": 1,
    "watermark": False,
}
UNSUPPORTED = {n: v for n, v in _NEUTRAL.items() if n not in ParametersOnTgi.model_fields}
_REFUSED: Any = (Any, Field(None, description="Refused, unless its value asks for nothing."))
_Known: Any = create_model(
    "_Known", __base__=ParametersOnTgi, **dict.fromkeys(UNSUPPORTED, _REFUSED)
)


class TgiGrammar(Shape):
    type: Literal["json", "json_schema", "regex"]
    value: str | dict[str, Any]

    def parameter(self) -> dict[str, Any]:
        value = self.value
        if self.type == "regex":
            if not isinstance(value, str):
                raise invalid("parameters.grammar.value", "should be a pattern")
            return {"regex": value}
        if isinstance(value, str):
            with contextlib.suppress(RequestError):
                value = parse_json(value.encode())
        if not isinstance(value, dict):
            raise invalid("parameters.grammar.value", "should be a JSON Schema")
        return {"json_schema": value.get("schema", value) if self.type == "json_schema" else value}


class TgiParameters(_Known):  # type: ignore[misc]
    adapter_id: str | None = Field(default=None, max_length=64, description="As `adapter`.")
    best_of: Integer | None = Field(
        default=None, ge=1, description="The likeliest of these samples."
    )
    grammar: TgiGrammar | str | None = Field(default=None, description="TGI's, or Lark's text.")
    return_full_text: bool | None = None
    truncate: Integer | None = Field(default=None, ge=1, description="Keep the last tokens only.")


class HubOptions(Shape):
    """For Hugging Face's hosted API. They have no effect here."""

    wait_for_model: bool | None = None
    use_cache: bool | None = None
    use_gpu: bool | None = None


class TgiBody(Shape):
    inputs: str
    options: HubOptions | None = None
    parameters: TgiParameters | None = None
    stream: bool | None = Field(default=None, description="Read by `POST /` alone.")

    @property
    def asked(self) -> TgiParameters:
        return self.parameters or TgiParameters()

    def request(self) -> Request:
        asked = self.asked
        if not self.inputs.strip():
            raise invalid("inputs", "is empty")
        for name, neutral in UNSUPPORTED.items():
            if getattr(asked, name) not in (None, neutral):
                raise invalid(f"parameters.{name}", "is not supported on this route. Leave it out")
        parameters = {n: v for n, v in given(asked).items() if n in ParametersOnTgi.model_fields}
        # In TGI, any of these turns sampling on.
        if asked.top_k or {asked.temperature, asked.top_p, asked.typical_p} - {None, 1}:
            parameters.setdefault("do_sample", True)
        if isinstance(asked.grammar, TgiGrammar):
            del parameters["grammar"]
            parameters |= asked.grammar.parameter()
        if asked.adapter_id:
            parameters["adapter"] = asked.adapter_id
        parameters |= {"num_beams": 1, "num_return_sequences": 1, "on_error": "fail"}
        return Request(
            [self.inputs], parameters, keep_last=asked.truncate, how_to_truncate="set truncate"
        )


class TgiError(Error):
    error_type: TgiErrorType


class StreamDetails(Reply):
    finish_reason: Literal["eos_token", "length", "stop_sequence"]
    generated_tokens: int
    input_length: int
    seed: int | None
    entities: list[Entity]
    probability: NotRequired[float]


class Sample(Reply):
    finish_reason: Literal["eos_token", "length", "stop_sequence"]
    generated_tokens: int
    seed: int | None
    prefill: Annotated[list[Token], Field(max_length=0)]
    tokens: list[Token]
    top_tokens: NotRequired[list[list[Token]]]
    generated_text: str


class Details(StreamDetails):
    prefill: Annotated[list[Token], Field(max_length=0)]
    tokens: list[Token]
    top_tokens: NotRequired[list[list[Token]]]
    best_of_sequences: NotRequired[list[Sample]]


class Remarks(Reply):
    """Keys of a prediction that TGI has no place for."""

    truncated: NotRequired[Truncated]
    unreadable: NotRequired[list[Unreadable]]
    warnings: NotRequired[list[Warning_]]
    detected_language: NotRequired[str]


def remarks(found: Mapping[str, Any]) -> Any:
    return {name: found[name] for name in Remarks.__optional_keys__ if found.get(name)}


class Generated(Remarks):
    generated_text: str
    details: NotRequired[Details | None]


class StreamEvent(Remarks):
    """The last one has `generated_text`."""

    index: int
    token: Token
    top_tokens: NotRequired[list[Token]]
    generated_text: str | None
    details: StreamDetails | None


class Info(Reply):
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
