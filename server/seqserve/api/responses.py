"""A value as a JSON reply, or as one event of a stream."""

from typing import Any

import orjson
from pydantic import BaseModel
from starlette.responses import Response


def json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(orjson.dumps(value, BaseModel.model_dump), status, headers, "application/json")


def server_sent_event(value: Any) -> bytes:
    text = orjson.dumps(value).decode()
    # Python clients split lines at these too, and JSON lets them stand unescaped.
    for separator in "\x85\u2028\u2029":
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    return f"data: {text}\n\n".encode()
