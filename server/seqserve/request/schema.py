"""The shape of a predict request, whichever protocol brought it.

A request is checked in two steps. `parse_request` checks the body as a whole, and `parse_instance`
later checks each instance, so that a bad instance can fail alone. The docstrings of pydantic models
are published in /openapi.json, so those here have comments instead.
"""

import codecs
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import orjson
from pydantic import Field

from seqserve.contract.parameters import INSTANCE_PARAMETERS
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
from seqserve.request.shape import NAME_CHARS, Shape, non_null_fields, validate

FIELD_NAMES = ("text", "context", "question")
_SURROGATE = re.compile("[\ud800-\udfff]")


# One input, as an object. It has either `text`, or `context` and `question`.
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


# The keys that show a body to be a single instance. `id` is not one, since any body may have it.
_INSTANCE_KEYS = tuple(name for name in Instance.model_fields if name != "id")


# What a body has besides its instances.
class Envelope(Shape):
    parameters: Parameters | None = None
    task: str | None = None
    options: Options | None = None
    id: Any = None


class Body(Envelope):
    instances: list[Any] = Field(min_length=1)


@dataclass(frozen=True)
class Request:
    """A predict request in the one form that every protocol gives to the service."""

    instances: list[Any]  # each is checked later, so that a bad one can fail alone
    parameters: dict[str, Any] = field(default_factory=dict)  # those given, checked
    task: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    keep_last: int | None = None  # tokens
    how_to_truncate: str | None = None  # in the words of the caller's protocol
    model: str | None = None  # its name. None: the first
    is_text_only: bool = False  # what looks like an instruction is only more text
    is_redacted: bool = False  # already, by the first model of a translation through English
    detection: Literal["sure", "assumed"] | None = None  # of its source language, by the router


def parse_json(body: bytes) -> Any:
    """Parse a body, which may start with a byte order mark. Raises MalformedRequestError."""
    try:
        return orjson.loads(body.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise MalformedRequestError(
            f"The body is not JSON in valid Unicode: {error.msg}, at character {error.pos}."
        ) from None


def parse_request(body: Any, max_instances: int) -> Request:
    """Check a V1 body, but not yet its instances. Raises RequestError."""
    if isinstance(body, dict):
        if "instances" not in body:
            body = _with_instances(body)
        if isinstance(body.get("instances"), list):
            check_count(len(body["instances"]), max_instances)
    checked = validate(Body, body)
    return Request(
        checked.instances,
        parameters=non_null_fields(checked.parameters),
        task=checked.task,
        options=non_null_fields(checked.options),
    )


def check_count(instances: int, limit: int) -> None:
    """Raise RequestTooLargeError if a request has more than `limit` instances."""
    if instances > limit:
        raise RequestTooLargeError(
            f"The request has {instances} instances; the limit is {limit}. Send it in parts.",
            [{"instances": instances, "limit": limit}],
        )


def parse_instance(
    index: int, instance: Any, max_chars: int, placeholders: tuple[str, ...] = ()
) -> dict[str, str]:
    """Check an instance, and return its texts and its values for the prompt's `placeholders`.

    Raises InvalidRequestError, or InputTooLongError if it has over `max_chars` characters.
    """
    try:
        fields = _parse_fields(instance, placeholders)
    except RequestError as error:
        raise instance_error(index, error) from None

    lengths = {name: len(text) for name, text in fields.items()}
    target = target_of(instance)
    if target is not None:
        lengths["target"] = len(target)
    chars = sum(lengths.values())
    if chars > max_chars:
        raise InputTooLongError.about(
            index,
            f"is {chars} characters; the limit is {max_chars}. Shorten it.",
            [{"characters": chars, "limit": max_chars, "parts": lengths}],
        )
    return fields


def instance_parameters(instance: Any) -> dict[str, Any]:
    """Return the parameters that a checked instance sets for itself.

    An empty value sets nothing, since that is what an empty cell of a table gives.
    """
    if not isinstance(instance, dict):
        return {}
    return {name: instance[name] for name in INSTANCE_PARAMETERS if instance.get(name)}


def target_of(instance: Any) -> str | None:
    """Return the answer that a checked instance asks to have scored, if any."""
    return instance.get("target") if isinstance(instance, dict) else None


def instance_error(index: int, error: RequestError) -> InvalidRequestError:
    """Return an error with the same message and details that blames the instance at `index`."""
    return InvalidRequestError.about(index, f": {error.message}", error.items)


def _with_instances(body: dict[str, Any]) -> dict[str, Any]:
    """Convert either of the two bodies that have no `instances`. Any other is returned as it is."""
    if isinstance(body.get("predictions"), list):
        # A step of an InferenceGraph is sent the reply of the step before it.
        instances = [
            prediction.get("answer") if isinstance(prediction, dict) else prediction
            for prediction in body["predictions"]
        ]
        moved_keys = {"predictions"}
    elif body.keys() & _INSTANCE_KEYS:
        # genienlp's clients put a single instance's keys in the body itself.
        instances = [{key: body[key] for key in _INSTANCE_KEYS if key in body}]
        moved_keys = set(_INSTANCE_KEYS)
    else:
        return body
    return {key: body[key] for key in body.keys() - moved_keys} | {"instances": instances}


def has_text(instance: Mapping[str, Any]) -> bool:
    """Return whether an instance's text, context or question has more than spaces in it."""
    return any(
        str(instance[name]).strip() for name in FIELD_NAMES if instance.get(name) is not None
    )


def _parse_fields(instance: Any, placeholders: tuple[str, ...]) -> dict[str, str]:
    if isinstance(instance, str):
        instance = {"text": instance}
    if not isinstance(instance, dict):
        raise invalid(
            "text",
            "is missing. Send a string, or an object with text, or with context and question",
        )
    checked = validate(Instance, instance)
    fields = {name: text for name, text in non_null_fields(checked).items() if name in FIELD_NAMES}
    if "text" in fields and len(fields) > 1:
        raise invalid("text", "cannot be sent together with context or question")
    if not has_text(fields):
        last_field = next(reversed(fields), "text")
        raise invalid(last_field, "is empty")
    if isinstance(checked.id, dict | list):
        raise invalid("id", "should be a string or a number")

    placeholders_by_key = {name.casefold(): name for name in placeholders}
    for name, value in (checked.fields or {}).items():
        placeholder = placeholders_by_key.get(name.casefold())
        if placeholder is None:
            raise invalid(f"fields.{name[:NAME_CHARS]}", "is not a placeholder of the prompt")
        fields[placeholder] = str(value)

    # A JSON body cannot have a lone surrogate, but a file or a Python caller can.
    texts = fields | {"target": checked.target or ""}
    for name, text in texts.items():
        if _SURROGATE.search(text):
            raise invalid(name, "is not valid Unicode")
    return fields
