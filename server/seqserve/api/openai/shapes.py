"""The bodies of OpenAI's completion routes, and what they mean here."""

from typing import Any, Literal

from pydantic import Field

from seqserve.request.errors import RequestError, invalid
from seqserve.request.parameters import Parameters
from seqserve.request.replies import Reply
from seqserve.request.shape import Integer, Shape, given, validate

_NEUTRAL = {
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logit_bias": {},
    "echo": False,
    "best_of": 1,
    "tools": [],
    "functions": [],
    "store": False,
}
_REPLACED = {
    "num_return_sequences": "Use n",
    "stop": "Use stop",
    "details": "Use logprobs",
    "on_error": "Send one prompt at a time",
    "entities_only": "Use the V1 route",
    "alignment": "Use the V1 route",
}
_TYPES = {401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error"}


class StreamOptions(Shape):
    include_usage: bool | None = None


class ResponseFormat(Shape):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: dict[str, Any] | None = None
    value: dict[str, Any] | None = Field(default=None, description="The schema, as TGI takes it.")

    @property
    def wanted(self) -> Any:
        return self.value or (self.json_schema or {}).get("schema", {"type": "object"})


class Part(Shape):
    type: Literal["text"]
    text: str


class Message(Shape):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[Part]
    name: str | None = None
    # A reply that is sent back has these, all empty.
    refusal: None = None
    audio: None = None
    function_call: None = None
    reasoning: None = None
    tool_call_id: None = None
    annotations: list[Any] | None = Field(default=None, max_length=0)
    tool_calls: list[Any] | None = Field(default=None, max_length=0)

    @property
    def text(self) -> str:
        return (
            self.content
            if isinstance(self.content, str)
            else "\n".join(p.text for p in self.content)
        )


class Common(Shape):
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
    def stops(self) -> list[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop or []

    def asked(self, most: int | None, top: int | None) -> dict[str, Any]:
        for name, neutral in _NEUTRAL.items():
            if getattr(self, name, None) not in (None, neutral):
                raise invalid(name, "is not supported. Leave it out")
        own: dict[str, Any] = {"max_new_tokens": most or self.max_tokens, "top_n_tokens": top}
        own |= {"temperature": self.temperature, "top_p": self.top_p, "seed": self.seed}
        if self.temperature or (self.temperature is None and (self.top_p or (self.n or 1) > 1)):
            own |= {"do_sample": True, "top_k": 0}
        if (form := self.response_format) and form.type != "text":
            own["json_schema"] = form.wanted
        own = given(validate(Parameters, own | {"stop": self.stops or None}))
        own |= given(self.parameters)
        for name, instead in _REPLACED.items():
            if name in given(self.parameters):
                raise invalid(f"parameters.{name}", f"is not for this route. {instead}")
        return own | {"num_return_sequences": 1, "on_error": "fail"}


class CompletionBody(Common):
    prompt: str | list[str] = Field(min_length=1)
    logprobs: Integer | None = None
    echo: bool | None = None
    best_of: Integer | None = None


class ChatBody(Common):
    messages: list[Message] = Field(min_length=1)
    max_completion_tokens: Integer | None = None
    logprobs: bool | None = None
    top_logprobs: Integer | None = None
    tools: list[Any] | None = None
    functions: list[Any] | None = None
    tool_choice: Literal["none", "auto"] | None = None  # with no tools, these ask for nothing
    parallel_tool_calls: bool | None = None


class ModelCard(Reply):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str


class ModelCards(Reply):
    object: Literal["list"]
    data: list[ModelCard]


def card(name: str) -> ModelCard:
    return {"id": name, "object": "model", "created": 0, "owned_by": "seqserve"}


def cards(names: list[str]) -> ModelCards:
    return {"object": "list", "data": list(map(card, names))}


class Problem(Reply):
    message: str
    type: str
    param: str | None
    code: str


class OpenAiError(Reply):
    error: Problem


def error_body(error: RequestError) -> OpenAiError:
    usual = "server_error" if error.http_status >= 500 else "invalid_request_error"
    field = next((item["field"] for item in error.items if "field" in item), None)
    kind = _TYPES.get(error.http_status, usual)
    return {"error": {"message": error.message, "type": kind, "param": field, "code": error.code}}
