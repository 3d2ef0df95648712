"""The shape of a predict request, whichever protocol brought it."""

import codecs
import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

import orjson
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from seqserve.request.errors import (
    InputTooLongError,
    InvalidRequestError,
    MalformedRequestError,
    RequestError,
    RequestTooLargeError,
    invalid,
)

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")

MOST_PROBLEMS = 10
MOST_KEYS = 64
NAME_CHARS = 40  # of an unknown name, which is the only thing that an error repeats
_SURROGATE = re.compile("[\ud800-\udfff]")


def _whole(value: Any) -> Any:
    """JSON has one kind of number, so 4.0 is 4."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Integer = Annotated[int, BeforeValidator(_whole)]


class Shape(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _few_keys(cls, value: Any) -> Any:
        # pydantic would spend seconds on an error for each of a million unknown keys.
        if isinstance(value, dict) and len(value) > MOST_KEYS:
            raise ValueError(f"has over {MOST_KEYS} keys")
        return value


class SharedParameters(Shape):
    """Those that TGI's routes take too."""

    max_new_tokens: Integer | None = Field(default=None, ge=1)
    min_new_tokens: Integer | None = Field(default=None, ge=0)
    do_sample: bool | None = None
    temperature: float | None = Field(default=None, ge=0, le=1000)
    top_k: Integer | None = Field(default=None, ge=0, lt=2**31)
    top_p: float | None = Field(default=None, gt=0, le=1)
    repetition_penalty: float | None = Field(default=None, ge=0.01, le=100)
    no_repeat_ngram_size: Integer | None = Field(default=None, ge=0, lt=2**31)
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**64)
    special_tokens: bool | None = None


class Parameters(SharedParameters):
    """Absent and null mean the same: the model's or the server's default."""

    num_beams: Integer | None = Field(default=None, ge=1)
    num_return_sequences: Integer | None = Field(default=None, ge=1)
    length_penalty: float | None = Field(default=None, ge=-10, le=10)
    overflow: Literal["reject", "truncate"] | None = None
    on_error: Literal["fail", "partial"] | None = None


class Instance(Shape):
    text: str | None = None
    context: str | None = None
    question: str | None = None
    answer: Any = None  # Genie's client sends these two, and nothing reads them
    example_id: Any = None


_INSTANCE_KEYS = tuple(Instance.model_fields)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Passes = Annotated[list[T], Field(min_length=1, max_length=MOST_KEYS), BeforeValidator(_listed)]


class Options(Shape):
    """genienlp's decoding options. A list has an entry for each pass, or one for all."""

    num_outputs: Passes[Integer] | None = None
    temperature: Passes[float] | None = None
    top_k: Passes[Integer] | None = None
    top_p: Passes[float] | None = None
    repetition_penalty: Passes[float] | None = None
    num_beams: Passes[Integer] | None = None
    num_beam_groups: Passes[Integer] | None = None
    diversity_penalty: Passes[float] | None = None
    no_repeat_ngram_size: Passes[Integer] | None = None
    max_output_length: Integer | None = Field(default=None, ge=2)
    min_output_length: Integer | None = Field(default=None, ge=0)
    src_locale: str | None = Field(default=None, max_length=NAME_CHARS)
    tgt_locale: str | None = Field(default=None, max_length=NAME_CHARS)


class Body(Shape):
    instances: list[Any] = Field(min_length=1)
    parameters: Parameters | None = None
    task: str | None = None
    options: Options | None = None
    id: Any = None


@dataclass(frozen=True)
class Request:
    instances: list[Any]  # each is checked later, so that a bad one can fail alone
    parameters: Parameters
    task: str | None = None
    options: Options | None = None
    keep_last: int | None = None  # tokens
    how_to_truncate: str | None = None  # in the words of the caller's protocol


def parse_json(body: bytes) -> Any:
    try:
        return orjson.loads(body.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise MalformedRequestError(
            f"The body is not JSON in valid Unicode: {error.msg}, at character {error.pos}."
        ) from None


def parse_request(body: Any, max_instances: int) -> Request:
    if isinstance(body, dict) and isinstance(body.get("instances"), list):
        check_count(len(body["instances"]), max_instances)
    elif isinstance(body, dict) and "instances" not in body and body.keys() & _INSTANCE_KEYS:
        # genienlp's single-instance form
        instance = {name: body[name] for name in _INSTANCE_KEYS if name in body}
        body = {name: body[name] for name in body.keys() - instance} | {"instances": [instance]}
    checked = validate(Body, body)
    parameters = checked.parameters or Parameters()
    return Request(checked.instances, parameters, checked.task, checked.options)


def check_count(instances: int, limit: int) -> None:
    if instances > limit:
        raise RequestTooLargeError(
            f"The request has {instances} instances; the limit is {limit}. Send it in parts.",
            [{"instances": instances, "limit": limit}],
        )


def parse_instance(index: int, value: Any, max_chars: int) -> dict[str, str]:
    """The fields that the caller gave."""
    try:
        fields = _fields({"text": value} if isinstance(value, str) else value)
    except RequestError as error:
        items = [{"instance": index} | item for item in error.items]
        raise InvalidRequestError(f"Instance {index}: {error.message}", items) from None
    chars = sum(map(len, fields.values()))
    if chars > max_chars:
        parts = {name: len(text) for name, text in fields.items()}
        raise InputTooLongError(
            f"Instance {index} is {chars} characters; the limit is {max_chars}. Shorten it.",
            [{"instance": index, "characters": chars, "limit": max_chars, "parts": parts}],
        )
    return fields


def _fields(value: Any) -> dict[str, str]:
    if not isinstance(value, dict):
        raise invalid(
            "text",
            "is missing. Send a string, or an object with text, or with context and question",
        )
    checked = validate(Instance, value)
    fields = checked.model_dump(include={"text", "context", "question"}, exclude_none=True)
    if "text" in fields and len(fields) > 1:
        raise invalid("text", "cannot be sent together with context or question")
    if not any(text.strip() for text in fields.values()):
        raise invalid(next(reversed(fields), "text"), "is empty")
    for name, text in fields.items():  # a body cannot have one, but a file or a program can
        if _SURROGATE.search(text):
            raise invalid(name, "is not valid Unicode")
    return fields


def validate(model: type[M], value: Any) -> M:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        problems = error.errors(include_url=False, include_input=False)[:MOST_PROBLEMS]
    fields = [".".join(str(step)[:NAME_CHARS] for step in p["loc"]) or "body" for p in problems]
    wording = {
        "extra_forbidden": "is not a known name",
        "missing": "is missing",
        "model_type": "should be an object",
        "too_short": "is empty",
    }
    reasons = (
        wording.get(p["type"]) or re.sub("^(Input|Value error,) ", "", p["msg"]) for p in problems
    )
    sentences = (f"{field} {reason}." for field, reason in zip(fields, reasons, strict=True))
    raise InvalidRequestError(" ".join(sentences), [{"field": field} for field in fields])
