"""Wraps KServe's REST app: limits the body, gives errors one shape, and notices a disconnect."""

import asyncio
import contextlib

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from seqserve.api import tgi
from seqserve.api.exchange import Exchange
from seqserve.api.replies import json_response, server_sent_event
from seqserve.request.errors import MalformedRequestError, RequestError, too_many_bytes

# With this type FastAPI and KServe leave the body alone, so we parse it whatever the caller said.
_RAW = (b"content-type", b"application/octet-stream")


class _CallerLeftError(Exception):
    pass


class Guard:
    def __init__(self, app: ASGIApp, max_bytes: int) -> None:
        self._app = app
        self._max_bytes = max_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        posting = scope["method"] == "POST"
        exchange = Exchange("-", headers.get("x-request-id"), counted=posting)
        has_begun = False

        async def send_with_id(message: Message) -> None:
            nonlocal has_begun
            if message["type"] == "http.response.start":
                has_begun = True
                message["headers"] = [
                    *message["headers"],
                    (b"x-request-id", exchange.request_id.encode()),
                ]
            await send(message)

        try:
            with exchange:
                try:
                    if posting:
                        await self._post(scope, headers, receive, send_with_id)
                    else:
                        await self._app(scope, receive, send_with_id)
                except _CallerLeftError:
                    exchange.code = "cancelled"
                finally:
                    # The route's pattern, since the path itself is the caller's text.
                    exchange.route = getattr(scope.get("route"), "path", "-")
        except RequestError as error:
            body = error.body()
            if scope["path"] in tgi.PATHS:
                body["error_type"] = error.tgi_type
            if has_begun:  # only a stream can fail after its status
                await send({"type": "http.response.body", "body": server_sent_event(body)})
            else:
                reply = json_response(body, error.http_status, error.headers)
                await reply(scope, receive, send_with_id)

    async def _post(self, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        unread = [{"type": "http.request", "body": await self._read(headers, receive)}]
        scope["headers"] = [h for h in scope["headers"] if h[0] != _RAW[0]] + [_RAW]
        answered = False

        async def replay() -> Message:
            return unread.pop() if unread else await asyncio.Future()

        async def send_noting_end(message: Message) -> None:
            nonlocal answered
            answered = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        try:
            async with asyncio.timeout(None) as patience:
                # After the body, the only message left is the disconnect.
                watcher = asyncio.ensure_future(receive())

                def stop(_: object) -> None:
                    if not answered:
                        with contextlib.suppress(RuntimeError):  # the handler has just ended
                            patience.reschedule(0)

                watcher.add_done_callback(stop)
                try:
                    await self._app(scope, replay, send_noting_end)
                finally:
                    watcher.cancel()
        except TimeoutError:
            if patience.expired():
                raise _CallerLeftError from None
            raise

    async def _read(self, headers: Headers, receive: Receive) -> bytes:
        if int(headers.get("content-length", 0)) > self._max_bytes:
            raise too_many_bytes(self._max_bytes)
        body = bytearray()
        while True:
            message = await receive()
            if message["type"] == "http.disconnect":
                raise _CallerLeftError
            body += message.get("body", b"")
            if len(body) > self._max_bytes:
                raise too_many_bytes(self._max_bytes)
            if not message.get("more_body"):
                break
        if headers.get("content-encoding", "identity").lower() != "identity":
            raise MalformedRequestError("The body is compressed. Send it with no Content-Encoding.")
        return bytes(body)
