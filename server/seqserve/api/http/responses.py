"""Writes replies, either as one JSON body or as a stream of server-sent events.

Every streaming route works the same way. It starts its request as a `StreamingTask`, turns each
update into a `server_sent_event`, and returns those as an `EventStreamResponse`.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any, Generic, Self, TypeVar

import orjson
from pydantic import BaseModel
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

Update = TypeVar("Update")
Result = TypeVar("Result")

STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # otherwise nginx collects the whole answer first
]


def json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Return a reply whose body is `value` as JSON. The value may contain pydantic models."""
    body = orjson.dumps(value, default=BaseModel.model_dump, option=orjson.OPT_SERIALIZE_NUMPY)
    return Response(body, status, headers, media_type="application/json")


def server_sent_event(value: Any) -> bytes:
    """Return one event whose data is `value` as JSON."""
    text = orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode()
    # JSON allows these characters unescaped, but Python clients split lines at them.
    for separator in "\x85\u2028\u2029":
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    return f"data: {text}\n\n".encode()


class EventStreamResponse(Response):
    """A reply that sends server-sent events as they are generated.

    The status is not sent until the first event, so an error before then is an ordinary error
    reply. The Guard sends a later error as the last event.
    """

    def __init__(self, events: AsyncGenerator[bytes, None]) -> None:
        super().__init__()
        self._events = events

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = {"type": "http.response.start", "status": 200, "headers": STREAM_HEADERS}
        has_started = False
        async with contextlib.aclosing(self._events):
            async for event in self._events:
                if not has_started:
                    has_started = True
                    await send(start)
                await send({"type": "http.response.body", "body": event, "more_body": True})
        await send({"type": "http.response.body"})


class StreamingTask(Generic[Update, Result]):
    """Runs a coroutine that reports its progress to a callback, and iterates over those updates.

    Updates wait in a queue, so a slow client never holds up the model. Iteration ends when the
    coroutine returns, and raises its error if it fails. Leaving the `with` block cancels it.
    """

    def __init__(
        self, run: Callable[[Callable[[Update], None]], Coroutine[Any, Any, Result]]
    ) -> None:
        self._updates: asyncio.Queue[Update | None] = asyncio.Queue()  # None marks the end
        self._task = asyncio.create_task(run(self._updates.put_nowait))
        self._task.add_done_callback(lambda _: self._updates.put_nowait(None))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._task.cancel()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Update:
        update = await self._updates.get()
        if update is None:
            self._task.result()  # raises the coroutine's error, if it had one
            raise StopAsyncIteration
        return update

    def result(self) -> Result:
        """Return what the coroutine returned. Call this after iteration has ended."""
        return self._task.result()
