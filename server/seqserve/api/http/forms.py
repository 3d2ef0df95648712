"""A request's fields, whether they come as JSON, a form, a multipart upload or a query."""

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


class Upload(NamedTuple):
    name: str
    data: bytes


def _is_upload(value: Any) -> Any:
    if not isinstance(value, Upload):
        raise ValueError("should be a file, in a multipart form")
    return value


File = Annotated[
    Upload, BeforeValidator(_is_upload), WithJsonSchema({"type": "string", "format": "binary"})
]
Texts = Annotated[list[str], BeforeValidator(lambda one: [one] if isinstance(one, str) else one)]


class Form(BaseModel):
    """Lenient, since a form has only strings, and the original APIs pass over unknown fields."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)


F = TypeVar("F", bound=Form)


async def read_form(request: Request, shape: type[F]) -> F:
    """An optional field that is empty or null counts as absent."""
    sent, known = await fields_of(request), shape.model_fields
    own = {name: sent[name] for name in known if name in sent}
    return validate(
        shape, {n: v for n, v in own.items() if known[n].is_required() or v not in ("", None)}
    )


async def fields_of(request: Request) -> dict[str, Any]:
    """A name that comes several times has a list."""
    if "fields" not in request.scope:
        body, query = await request.body(), _grouped(_pairs(request.scope["query_string"]))
        kind = request.headers.get("content-type", "").lower()
        if kind.startswith(MULTIPART):
            found = _grouped(await _parts(request, body))
        # `curl -d` calls its JSON a form.
        elif body and ("json" in kind or body[:100].lstrip().startswith(b"{")):
            if not isinstance(found := parse_json(body), dict):
                raise MalformedRequestError("The body should be a JSON object.")
        else:
            found = _grouped(_pairs(body))
        request.scope["fields"] = query | found
    fields: dict[str, Any] = request.scope["fields"]
    return fields


def _pairs(data: bytes) -> list[tuple[str, Any]]:
    try:
        return parse_qsl(data.decode(), True, errors="strict", max_num_fields=MAX_FIELDS)
    except ValueError:
        problem = f"The form is not UTF-8, or has over {MAX_FIELDS} fields."
        raise MalformedRequestError(problem) from None


async def _parts(request: Request, body: bytes) -> list[tuple[str, Any]]:
    async def stream() -> AsyncGenerator[bytes, None]:
        yield body

    parser = MultiPartParser(request.headers, stream(), max_files=1, max_part_size=len(body))
    parser.spool_max_size = len(body)  # it is in memory already
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError):
        raise MalformedRequestError("The body is not a multipart form with one file.") from None
    return [
        (name, own if isinstance(own, str) else Upload(own.filename or "", await own.read()))
        for name, own in form.multi_items()
    ]


def _grouped(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, list[Any]] = {}
    for name, value in pairs:
        found.setdefault(name.removesuffix("[]"), []).append(value)
    return {name: own if len(own) > 1 else own[0] for name, own in found.items()}
