"""Reads a request's fields, whether they come as JSON, a form, a multipart upload or a query.

DeepL's and LibreTranslate's APIs accept all four, and their clients use them all.
"""

import re
from collections.abc import AsyncGenerator
from typing import Annotated, Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl

from pydantic import BaseModel, BeforeValidator, ConfigDict, WithJsonSchema
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from seqserve.request.errors import MalformedRequestError
from seqserve.request.schema import parse_json
from seqserve.request.shape import validate

MULTIPART = "multipart/form-data"
MAX_FIELDS = 10_000
JSON_SNIFF_BYTES = 100  # how far into a body to look for the brace that opens a JSON object
_MEMBER = re.compile(r"(?P<list>\w+)\[(?P<index>[0-9]{1,6})\][.\[](?P<key>\w+)\]?")


class Upload(NamedTuple):
    """A file from a multipart form, with the name that the caller gave it."""

    name: str
    data: bytes


def _require_upload(value: Any) -> Any:
    if not isinstance(value, Upload):
        raise ValueError("should be a file, in a multipart form")
    return value


def _listify_text(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


FileField = Annotated[
    Upload, BeforeValidator(_require_upload), WithJsonSchema({"type": "string", "format": "binary"})
]
TextsField = Annotated[list[str], BeforeValidator(_listify_text)]


class FormShape(BaseModel):
    """The base of a body that `read_form` reads.

    It coerces types, because a form has only strings. It ignores unknown fields, as DeepL and
    LibreTranslate do.
    """

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)


F = TypeVar("F", bound=FormShape)


async def read_form(request: Request, shape: type[F]) -> F:
    """Return the request's fields as a `shape`. Raises RequestError if they do not fit it.

    An optional field that is empty or null counts as absent.
    """
    fields = await read_fields(request)
    present = {
        name: fields[name]
        for name, declaration in shape.model_fields.items()
        if name in fields and (declaration.is_required() or fields[name] not in ("", None))
    }
    return validate(shape, present)


async def read_fields(request: Request) -> dict[str, Any]:
    """Return the fields of the query and the body. Raises MalformedRequestError.

    The body overrides the query, and a name that comes several times has a list of values. The
    result is cached in the request's scope, because the Guard may read it before the handler.
    """
    if "fields" not in request.scope:
        body = await request.body()
        query_fields = _group_by_name(_parse_urlencoded(request.scope["query_string"]))
        request.scope["fields"] = query_fields | await _parse_body(request, body)
    fields: dict[str, Any] = request.scope["fields"]
    return fields


async def _parse_body(request: Request, body: bytes) -> dict[str, Any]:
    content_type = request.headers.get("content-type", "").lower()
    if content_type.startswith(MULTIPART):
        return _group_by_name(await _parse_multipart(request, body))
    # The content type is not enough, because `curl -d` labels JSON as a form.
    if body and ("json" in content_type or body[:JSON_SNIFF_BYTES].lstrip().startswith(b"{")):
        fields = parse_json(body)
        if not isinstance(fields, dict):
            raise MalformedRequestError("The body should be a JSON object.")
        return fields
    return _group_by_name(_parse_urlencoded(body))


def _parse_urlencoded(data: bytes) -> list[tuple[str, Any]]:
    try:
        return parse_qsl(
            data.decode(), keep_blank_values=True, errors="strict", max_num_fields=MAX_FIELDS
        )
    except ValueError:
        message = f"The form is not UTF-8, or has over {MAX_FIELDS} fields."
        raise MalformedRequestError(message) from None


async def _parse_multipart(request: Request, body: bytes) -> list[tuple[str, Any]]:
    async def chunks() -> AsyncGenerator[bytes, None]:
        yield body

    parser = MultiPartParser(request.headers, chunks(), max_files=1, max_part_size=len(body))
    parser.spool_max_size = len(body)  # the file is already in memory, so do not write it to disk
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError):
        raise MalformedRequestError("The body is not a multipart form with one file.") from None
    return [
        (name, part if isinstance(part, str) else Upload(part.filename or "", await part.read()))
        for name, part in form.multi_items()
    ]


def _group_by_name(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Give each name its value, or a list if it has several.

    `text[]` counts as `text`, and names such as `dictionaries[0].entries` make a list of objects.
    """
    grouped: dict[str, list[Any]] = {}
    for name, value in pairs:
        grouped.setdefault(name.removesuffix("[]"), []).append(value)
    fields = {name: values if len(values) > 1 else values[0] for name, values in grouped.items()}
    objects: dict[str, dict[int, dict[str, Any]]] = {}  # by the list's name, and then the index
    for name, value in fields.items():
        if member := _MEMBER.fullmatch(name):
            by_index = objects.setdefault(member["list"], {})
            by_index.setdefault(int(member["index"]), {})[member["key"]] = value
    return fields | {
        name: [by_index[index] for index in sorted(by_index)] for name, by_index in objects.items()
    }
