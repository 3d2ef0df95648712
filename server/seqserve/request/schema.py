"""The shape of a predict request, whichever protocol brought it."""

import codecs
import re
from dataclasses import dataclass, field
from typing import Any

import orjson
from pydantic import Field

from seqserve.request.errors import (
    InputTooLongError,
    InvalidRequestError,
    MalformedRequestError,
    RequestError,
    RequestTooLargeError,
    invalid,
)
from seqserve.request.options import Options
from seqserve.request.parameters import Parameters
from seqserve.request.shape import Shape, given, validate

FIELD_NAMES = ("text", "context", "question")
OWN_PARAMETERS = ("source_language", "target_language", "adapter")  # an instance may set these
_SURROGATE = re.compile("[\ud800-\udfff]")


class Instance(Shape):
    text: str | None = None
    context: str | None = None
    question: str | None = None
    fields: dict[str, str | int | float] | None = Field(
        default=None, description="For the prompt's other placeholders.", max_length=64
    )
    id: Any = Field(default=None, description="A string or a number, returned in its prediction.")
    target: str | None = Field(default=None, description="An answer to score, not generate.")
    source_language: str | None = Field(default=None, max_length=64)
    target_language: str | None = Field(default=None, max_length=64)
    adapter: str | None = Field(default=None, max_length=64)
    answer: Any = None  # Genie's client sends these two, and nothing reads them
    example_id: Any = None


_INSTANCE_KEYS = tuple(name for name in Instance.model_fields if name != "id")  # the body has one


class Envelope(Shape):
    parameters: Parameters | None = None
    task: str | None = None
    options: Options | None = None
    id: Any = None


class Body(Envelope):
    instances: list[Any] = Field(min_length=1)


@dataclass(frozen=True)
class Request:
    instances: list[Any]  # each is checked later, so that a bad one can fail alone
    parameters: dict[str, Any] = field(default_factory=dict)  # those given, checked
    task: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    keep_last: int | None = None  # tokens
    how_to_truncate: str | None = None  # in the words of the caller's protocol
    model: str | None = None  # its name. None: the first
    glossary: Any = None  # a Glossary or Terms, in place of the parameter
    is_text_only: bool = False  # what looks like an instruction is to be translated too


def parse_json(body: bytes) -> Any:
    try:
        return orjson.loads(body.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise MalformedRequestError(
            f"The body is not JSON in valid Unicode: {error.msg}, at character {error.pos}."
        ) from None


def parse_request(body: Any, max_instances: int) -> Request:
    if (
        isinstance(body, dict)
        and "instances" not in body
        and isinstance(body.get("predictions"), list)
    ):
        # An InferenceGraph's step hands over the reply of the one before it.
        answers = [
            one.get("answer") if isinstance(one, dict) else one for one in body["predictions"]
        ]
        body = {name: body[name] for name in body.keys() - {"predictions"}} | {"instances": answers}
    if isinstance(body, dict) and isinstance(body.get("instances"), list):
        check_count(len(body["instances"]), max_instances)
    elif isinstance(body, dict) and "instances" not in body and body.keys() & _INSTANCE_KEYS:
        # genienlp's single-instance form
        instance = {name: body[name] for name in _INSTANCE_KEYS if name in body}
        body = {name: body[name] for name in body.keys() - instance} | {"instances": [instance]}
    checked = validate(Body, body)
    return Request(
        checked.instances, given(checked.parameters), checked.task, given(checked.options)
    )


def check_count(instances: int, limit: int) -> None:
    if instances > limit:
        raise RequestTooLargeError(
            f"The request has {instances} instances; the limit is {limit}. Send it in parts.",
            [{"instances": instances, "limit": limit}],
        )


def parse_instance(
    index: int, value: Any, max_chars: int, placeholders: tuple[str, ...] = ()
) -> dict[str, str]:
    """The fields that the caller gave."""
    try:
        fields = _fields({"text": value} if isinstance(value, str) else value, placeholders)
    except RequestError as error:
        raise of_instance(index, error) from None
    parts = {name: len(text) for name, text in fields.items()}
    if (target := target_of(value)) is not None:
        parts["target"] = len(target)
    if (chars := sum(parts.values())) > max_chars:
        raise InputTooLongError.about(
            index,
            f"is {chars} characters; the limit is {max_chars}. Shorten it.",
            [{"characters": chars, "limit": max_chars, "parts": parts}],
        )
    return fields


def own_parameters(value: Any) -> dict[str, Any]:
    """Of an instance that has been parsed. An empty cell of a table sets nothing."""
    return {n: value[n] for n in OWN_PARAMETERS if value.get(n)} if isinstance(value, dict) else {}


def target_of(value: Any) -> str | None:
    return value.get("target") if isinstance(value, dict) else None


def of_instance(index: int, error: RequestError) -> InvalidRequestError:
    return InvalidRequestError.about(index, f": {error.message}", error.items)


def _fields(value: Any, placeholders: tuple[str, ...]) -> dict[str, str]:
    if not isinstance(value, dict):
        raise invalid(
            "text",
            "is missing. Send a string, or an object with text, or with context and question",
        )
    checked = validate(Instance, value)
    fields = {name: text for name, text in given(checked).items() if name in FIELD_NAMES}
    if "text" in fields and len(fields) > 1:
        raise invalid("text", "cannot be sent together with context or question")
    if not any(text.strip() for text in fields.values()):
        raise invalid(next(reversed(fields), "text"), "is empty")
    if isinstance(checked.id, dict | list):
        raise invalid("id", "should be a string or a number")
    by_key = {name.casefold(): name for name in placeholders}
    for name, cell in (checked.fields or {}).items():
        if name.casefold() not in by_key:
            raise invalid(f"fields.{name[:40]}", "is not a placeholder of the prompt")
        fields[by_key[name.casefold()]] = str(cell)
    for name, text in (
        fields | {"target": checked.target or ""}
    ).items():  # a body cannot have one, but a file or a program can
        if _SURROGATE.search(text):
            raise invalid(name, "is not valid Unicode")
    return fields
