"""The bodies and replies of OpenAI's routes, and how a body becomes a prediction's parameters."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import Field

from seqserve.request.errors import RequestError, invalid
from seqserve.request.parameters import Parameters
from seqserve.request.replies import Reply
from seqserve.request.shape import Integer, Shape, non_null_fields, validate

# These fields are not supported. Each is accepted only with the value that asks for nothing.
_NEUTRAL_VALUES = {
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logit_bias": {},
    "echo": False,
    "best_of": 1,
    "tools": [],
    "functions": [],
    "store": False,
}
# These parameters of a prediction are refused here, each with advice on what to do instead.
_REFUSED_PARAMETERS = {
    "num_return_sequences": "Use n",
    "stop": "Use stop",
    "details": "Use logprobs",
    "on_error": "Send one prompt at a time",
    "entities_only": "Use the V1 route",
    "alignment": "Use the V1 route",
}
_ERROR_TYPES = {401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error"}


# Requests


class StreamOptions(Shape):
    """The options of a stream. With `include_usage`, one more chunk has the token counts."""

    include_usage: bool | None = None


class ResponseFormat(Shape):
    """The form of the answer: any text, any JSON object, or JSON that fits a schema."""

    type: Literal["text", "json_object", "json_schema"]
    json_schema: dict[str, Any] | None = None
    value: dict[str, Any] | None = Field(default=None, description="The schema, as TGI takes it.")

    def to_json_schema(self) -> Any:
        """Return the schema that was given in either field, or else one for any object."""
        return self.value or (self.json_schema or {}).get("schema", {"type": "object"})


class Part(Shape):
    """One part of a message's content. Only text is supported."""

    type: Literal["text"]
    text: str


class Message(Shape):
    """One message of a chat."""

    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[Part]
    name: str | None = None
    # A client that sends an earlier reply back includes these, all empty.
    refusal: None = None
    audio: None = None
    function_call: None = None
    reasoning: None = None
    tool_call_id: None = None
    annotations: list[Any] | None = Field(default=None, max_length=0)
    tool_calls: list[Any] | None = Field(default=None, max_length=0)

    @property
    def text(self) -> str:
        """The content as one string, with a line for each part."""
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part.text for part in self.content)


class OpenAiBody(Shape):
    """The fields that a completion and a chat completion have in common."""

    model: str | None = Field(default=None, description="The model's name, or an adapter's.")
    max_tokens: Integer | None = None
    temperature: float | None = None
    top_p: float | None = None
    n: Integer | None = Field(default=None, ge=1)
    seed: Integer | None = None
    stop: str | list[str] | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    response_format: ResponseFormat | None = None
    user: str | None = None
    metadata: dict[str, Any] | None = None
    store: bool | None = None
    parameters: Parameters | None = Field(default=None, description="Any of a prediction's.")
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    logit_bias: dict[str, float] | None = None

    @property
    def stop_strings(self) -> list[str]:
        """The field `stop`, always as a list."""
        if isinstance(self.stop, str):
            return [self.stop]
        return self.stop or []

    @property
    def _wants_sampling(self) -> bool:
        """A temperature of 0 means greedy. With no temperature, `top_p` or `n` implies sampling."""
        if self.temperature is not None:
            return self.temperature != 0
        return bool(self.top_p) or (self.n or 1) > 1

    def _to_parameters(
        self, max_new_tokens: int | None, top_n_tokens: int | None
    ) -> dict[str, Any]:
        """Return a prediction's parameters. The arguments' fields differ between the two bodies."""
        for name, neutral in _NEUTRAL_VALUES.items():
            if getattr(self, name, None) not in (None, neutral):
                raise invalid(name, "is not supported. Leave it out")
        translated: dict[str, Any] = {
            "max_new_tokens": max_new_tokens,
            "top_n_tokens": top_n_tokens,
            "temperature": self.temperature,
            "top_p": self.top_p,
            "seed": self.seed,
            "stop": self.stop_strings or None,
        }
        if self._wants_sampling:
            translated |= {"do_sample": True, "top_k": 0}  # OpenAI's sampling has no top-k cut
        if self.response_format and self.response_format.type != "text":
            translated["json_schema"] = self.response_format.to_json_schema()
        parameters = non_null_fields(validate(Parameters, translated))

        overrides = non_null_fields(self.parameters)
        for name, advice in _REFUSED_PARAMETERS.items():
            if name in overrides:
                raise invalid(f"parameters.{name}", f"is not for this route. {advice}")
        return parameters | overrides | {"num_return_sequences": 1, "on_error": "fail"}


class CompletionBody(OpenAiBody):
    """A request to complete one prompt or several."""

    prompt: str | list[str] = Field(min_length=1)
    logprobs: Integer | None = None
    echo: bool | None = None
    best_of: Integer | None = None

    def to_parameters(self) -> dict[str, Any]:
        """Return the parameters of a prediction of one choice. Raises InvalidRequestError."""
        return self._to_parameters(max_new_tokens=self.max_tokens, top_n_tokens=self.logprobs)


class ChatBody(OpenAiBody):
    """A request for the next message of a chat."""

    messages: list[Message] = Field(min_length=1)
    max_completion_tokens: Integer | None = None
    logprobs: bool | None = None
    top_logprobs: Integer | None = None
    tools: list[Any] | None = None
    functions: list[Any] | None = None
    tool_choice: Literal["none", "auto"] | None = None  # with no tools, these ask for nothing
    parallel_tool_calls: bool | None = None

    def to_parameters(self) -> dict[str, Any]:
        """Return the parameters of a prediction of one choice. Raises InvalidRequestError."""
        return self._to_parameters(
            max_new_tokens=self.max_completion_tokens or self.max_tokens,
            top_n_tokens=self.top_logprobs,
        )


# Replies


class ModelCard(Reply):
    """A model or an adapter, as OpenAI's API describes one."""

    id: str
    object: Literal["model"]
    created: int
    owned_by: str


class ModelCards(Reply):
    """A list of models and adapters, as OpenAI's API gives one."""

    object: Literal["list"]
    data: list[ModelCard]


def model_card(name: str) -> ModelCard:
    """Return the card of the model or adapter with this name."""
    return {"id": name, "object": "model", "created": 0, "owned_by": "seqserve"}


def model_cards(names: Iterable[str]) -> ModelCards:
    """Return a list with a card for each name."""
    return {"object": "list", "data": [model_card(name) for name in names]}


class Problem(Reply):
    """What went wrong. `type` is OpenAI's kind of error, and `code` is seqserve's."""

    message: str
    type: str
    param: str | None
    code: str


class OpenAiError(Reply):
    """An error, in the shape that OpenAI's client reads."""

    error: Problem


def error_body(error: RequestError) -> OpenAiError:
    """Return the body with which OpenAI's routes report an error."""
    general_type = "server_error" if error.http_status >= 500 else "invalid_request_error"
    problem = Problem(
        message=error.message,
        type=_ERROR_TYPES.get(error.http_status, general_type),
        param=next((detail["field"] for detail in error.items if "field" in detail), None),
        code=error.code,
    )
    return OpenAiError(error=problem)
