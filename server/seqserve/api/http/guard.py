"""The middleware that every REST request passes before it is routed.

It normalizes the path, checks the API key, and reads the body within the limits on size and time.
It cancels the handler if the caller disconnects, and it turns any error into a reply in the shape
of the API that was called.
"""

import asyncio
import contextlib
import re
import zlib
from typing import Any

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from seqserve.api.http.app import conventions_of
from seqserve.api.http.buffers import BufferBudget, BufferReservation
from seqserve.api.http.forms import read_fields
from seqserve.api.http.responses import json_response, server_sent_event
from seqserve.api.telemetry.exchange import CANCELLED, Exchange, StatusCodes
from seqserve.front.service import Service
from seqserve.request.api_keys import ApiKeys, unauthorized
from seqserve.request.context import CALLER_HEADER
from seqserve.request.errors import (
    MalformedRequestError,
    RequestError,
    UploadTimeoutError,
    too_many_bytes,
    too_slow_to_arrive,
)

# Anyone may read these paths, with no API key.
_PUBLIC_PATHS = re.compile(
    r"/|/health|/metrics|/v2/health/\w+|/v2/models/[^/]+/ready|/v1/models/[^/:]+"
    r"|/playground(/[^/]+)?|/languages|/frontend/settings|/download_file/[^/]+"
)
_MODEL_PREFIX = re.compile(r"/models/(?P<model>[^/]+)(?P<rest>/.*)?")
_WRITE_METHODS = ("POST", "PUT", "PATCH", "DELETE")
# A body that holds its own key must be read before it is authenticated. Such bodies have a separate
# budget, which fits this many of the largest size.
UNAUTHENTICATED_BODIES = 4


class _ClientDisconnectedError(Exception):
    """The caller closed its connection before it was answered."""


class _RestCall:
    """What the Guard knows about one request. Creating it normalizes the path in `scope`."""

    def __init__(self, scope: Scope, root_path: str, keys: ApiKeys) -> None:
        self.scope = scope
        self.headers = Headers(scope=scope)
        self._logged_path = _strip_root(scope["path"], root_path)
        _set_route_path(scope, self._logged_path)
        self.conventions = conventions_of(scope["path"])

        is_write = scope["method"] in _WRITE_METHODS
        is_public = not is_write and bool(_PUBLIC_PATHS.fullmatch(scope["path"]))
        # DeepL's clients send a body with a GET.
        self.has_body = is_write or bool(self.conventions.key_field and not is_public)
        self.has_key = "authorization" in self.headers  # whether or not it is a valid one
        self.key_name = keys.authenticate(self.headers.get("authorization"))
        self.is_authorized_by_headers = is_public or self.key_name is not None
        # A socket that takes both families gives an IPv4 address in the form of an IPv6 one.
        self.client_address = scope["client"] and scope["client"][0].removeprefix("::ffff:")
        self.sent_status: int | None = None  # set when the reply begins

    def trace_attributes(self, codes: StatusCodes) -> dict[str, Any]:
        """Return the attributes of the request's span, by OpenTelemetry's conventions for HTTP."""
        scope = self.scope
        status = self.conventions.status_for(codes.http, self.has_key) if codes.http else None
        # The path of a request that found no route or no model is the caller's own text.
        is_private = status == 404 or "pattern" not in scope or "{secret}" in scope["pattern"]
        attributes = {
            "http.request.method": scope["method"],
            "http.route": scope.get("pattern"),
            "http.response.status_code": self.sent_status or status,
            "url.scheme": scope["scheme"],
            "url.path": None if is_private else self._logged_path,
            "network.protocol.version": scope["http_version"],
            "client.address": self.client_address,
        }
        return {name: value for name, value in attributes.items() if value}


def _strip_root(path: str, root_path: str) -> str:
    """Remove `root_path`, which a proxy may or may not have removed already."""
    return path.removeprefix(root_path) if path.startswith(f"{root_path}/") else path


def _set_route_path(scope: Scope, path: str) -> None:
    """Set the path to route by, and move a prefix /models/NAME into `scope["model"]`."""
    # A trailing slash is dropped here, because a redirect could lose the root path.
    scope["path"] = path.rstrip("/") or "/"
    if match := _MODEL_PREFIX.fullmatch(scope["path"]):
        scope["model"] = match["model"]
        scope["path"] = match["rest"] or "/"


class Guard:
    """ASGI middleware that admits a request to `app`, and answers and logs its errors."""

    def __init__(self, app: ASGIApp, service: Service, budget: BufferBudget) -> None:
        settings = self._settings = service.settings
        self._app = app
        self._keys = ApiKeys(settings.api_key)
        self._root_path = settings.root_path.rstrip("/")
        self._max_bytes = settings.max_request_bytes
        self._timeout = settings.request_timeout
        self._budget = budget
        self._unauthenticated_budget = BufferBudget(UNAUTHENTICATED_BODIES * self._max_bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        call = _RestCall(scope, self._root_path, self._keys)
        exchange = Exchange(
            self._settings,
            route="-",
            headers=call.headers,
            caller=call.headers.get(CALLER_HEADER) or call.client_address or "-",
            key_name=call.key_name,
            is_reported=call.has_body,
        )
        exchange.trace_attributes = call.trace_attributes

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                call.sent_status = message["status"]
                added = [(name.encode(), value.encode()) for name, value in exchange.headers()]
                message["headers"] = [*message["headers"], *added]
            try:
                await send(message)
            except RuntimeError as error:
                if "closed" not in str(error):  # as uvloop calls a connection that has just ended
                    raise
                raise _ClientDisconnectedError from None

        try:
            with exchange:
                try:
                    await self._handle(call, exchange, receive, send_with_headers)
                except _ClientDisconnectedError:
                    exchange.code = CANCELLED
                finally:
                    # Log the route's pattern, because the path itself is the caller's text.
                    exchange.route = scope.get("pattern", "-")
        except RequestError as error:
            with contextlib.suppress(_ClientDisconnectedError):
                await _send_error(call, error, receive, send_with_headers)

    async def _handle(
        self, call: _RestCall, exchange: Exchange, receive: Receive, send: Send
    ) -> None:
        """Authenticate the request, read its body and run the application. Raises RequestError."""
        if not call.is_authorized_by_headers and not call.conventions.key_field:
            raise unauthorized()
        if not call.has_body:
            await self._app(call.scope, receive, send)
            return
        with BufferReservation(self._budget) as reservation:
            if call.is_authorized_by_headers:
                body = await self._read_body(call.headers, receive, reservation)
            else:
                body = await self._read_body_with_key(call, exchange, receive)
                reservation.resize(len(body))
            await self._run_until_disconnect(call.scope, body, receive, send)

    async def _read_body_with_key(
        self, call: _RestCall, exchange: Exchange, receive: Receive
    ) -> bytes:
        """Return the body if it or the query has a valid key. Raises UnauthorizedError if not."""
        assert call.conventions.key_field is not None
        with BufferReservation(self._unauthenticated_budget) as reservation:
            body = await self._read_body(call.headers, receive, reservation)
            fields = await read_fields(Request(call.scope, _replay(body)))
        key = fields.get(call.conventions.key_field)
        if key:
            call.has_key = True
        key_name = self._keys.authenticate(f"Bearer {key}" if isinstance(key, str) else None)
        if key_name is None:
            raise unauthorized()
        exchange.authenticate(key_name)
        return body

    async def _read_body(
        self, headers: Headers, receive: Receive, reservation: BufferReservation
    ) -> bytes:
        """Return the whole body, decompressed. Raises RequestError if it breaks a limit."""
        if int(headers.get("content-length", 0)) > self._max_bytes:
            raise too_many_bytes(self._max_bytes)
        body = bytearray()
        try:
            async with asyncio.timeout(self._timeout):
                while True:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise _ClientDisconnectedError
                    body += message.get("body", b"")
                    if len(body) > self._max_bytes:
                        raise too_many_bytes(self._max_bytes)
                    reservation.resize(len(body))
                    if not message.get("more_body"):
                        break
            encoding = headers.get("content-encoding", "identity").lower()
            if encoding == "identity":
                return bytes(body)
            return self._decompress(body, encoding, reservation)
        except TimeoutError:
            raise too_slow_to_arrive(self._timeout) from None
        finally:
            body.clear()  # otherwise an error's traceback would keep it in memory

    def _decompress(self, body: bytearray, encoding: str, reservation: BufferReservation) -> bytes:
        if encoding not in ("gzip", "deflate"):
            raise MalformedRequestError("Content-Encoding should be gzip or deflate, or absent.")
        decompressor = zlib.decompressobj(zlib.MAX_WBITS | 32)  # 32 accepts either header
        try:
            decompressed = decompressor.decompress(body, self._max_bytes + 1)
        except zlib.error:
            decompressed = b""  # the stream has not reached its end, which is reported below
        if len(decompressed) > self._max_bytes:
            raise too_many_bytes(self._max_bytes)
        if not decompressor.eof or decompressor.unused_data:
            raise MalformedRequestError(f"The body is not one whole {encoding} stream.")
        reservation.resize(len(decompressed))
        return decompressed

    async def _run_until_disconnect(
        self, scope: Scope, body: bytes, receive: Receive, send: Send
    ) -> None:
        """Run the application on a body that has been read, and cancel it if the caller leaves."""
        is_answered = False
        # This timeout has no deadline. It is expired by hand, to cancel the block that it guards.
        cancel_scope = asyncio.timeout(None)

        async def send_and_note_end(message: Message) -> None:
            nonlocal is_answered
            is_answered = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        def cancel_handler(_: object) -> None:
            if not is_answered:
                with contextlib.suppress(RuntimeError):  # the handler has just ended
                    cancel_scope.reschedule(0)

        try:
            async with cancel_scope:
                # After the body, the only message that can come is the disconnect.
                disconnect = asyncio.ensure_future(receive())
                disconnect.add_done_callback(cancel_handler)
                try:
                    await self._app(scope, _replay(body), send_and_note_end)
                finally:
                    disconnect.cancel()
        except TimeoutError:
            if cancel_scope.expired():
                raise _ClientDisconnectedError from None
            raise


def _replay(body: bytes) -> Receive:
    """Return an ASGI `receive` that gives this body once, and then waits for ever."""
    unread = [{"type": "http.request", "body": body}]

    async def receive() -> Message:
        if unread:
            return unread.pop()
        return await asyncio.Future()

    return receive


async def _send_error(call: _RestCall, error: RequestError, receive: Receive, send: Send) -> None:
    body = call.conventions.error_body(error)
    if call.sent_status:  # only a stream can fail after its status has been sent
        await send({"type": "http.response.body", "body": server_sent_event(body)})
        return
    if isinstance(error, UploadTimeoutError):
        error.headers["Connection"] = "close"
    status = call.conventions.status_for(error.http_status, call.has_key)
    await json_response(body, status, error.headers)(call.scope, receive, send)
