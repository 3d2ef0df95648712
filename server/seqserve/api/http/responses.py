"""A value as a JSON reply, or as one event of a stream."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any, cast

import orjson
from pydantic import BaseModel
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # or nginx would collect the whole answer first
]


def json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(orjson.dumps(value, BaseModel.model_dump), status, headers, "application/json")


def server_sent_event(value: Any) -> bytes:
    text = orjson.dumps(value).decode()
    # Python clients split lines at these too, and JSON lets them stand unescaped.
    for separator in "\x85\u2028\u2029":
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    return f"data: {text}\n\n".encode()


class Events(Response):
    """The status waits for the first event, so that a refusal is an ordinary error."""

    def __init__(self, events: AsyncIterator[bytes]) -> None:
        super().__init__()
        self._events = events

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = [{"type": "http.response.start", "status": 200, "headers": STREAM_HEADERS}]
        async with contextlib.aclosing(cast(Any, self._events)):
            async for event in self._events:
                if start:
                    await send(start.pop())
                await send({"type": "http.response.body", "body": event, "more_body": True})
        await send({"type": "http.response.body"})
