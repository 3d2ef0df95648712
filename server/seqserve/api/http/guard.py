"""Wraps the REST application: limits the body, gives errors one shape, and notices a disconnect."""

import asyncio
import contextlib
import re
import zlib
from typing import Any

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from seqserve.api.http.app import protocol_of
from seqserve.api.http.buffers import Buffers, Claim
from seqserve.api.http.forms import fields_of
from seqserve.api.http.responses import json_response, server_sent_event
from seqserve.api.telemetry.exchange import Exchange, Status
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

_OPEN = re.compile(
    r"/|/health|/metrics|/v2/health/\w+|/v2/models/[^/]+/ready|/v1/models/[^/:]+"
    r"|/playground(/[^/]+)?|/languages|/frontend/settings|/download_file/[^/]+"
)
_OF_A_MODEL = re.compile(r"/models/([^/]+)(/.*)?")
_WRITING = ("POST", "PUT", "PATCH", "DELETE")
UNKEYED_BODIES = 4  # of the largest size, that may be held before their keys have been read


class _CallerLeftError(Exception):
    pass


async def _field(scope: Scope, body: bytes, name: str) -> object:
    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    return (await fields_of(Request(scope, receive))).get(name)


class Guard:
    def __init__(self, app: ASGIApp, service: Service, buffers: Buffers) -> None:
        settings = service.settings
        self._keys = ApiKeys(settings.api_key)
        self._app = app
        self._root = settings.root_path.rstrip("/")
        self._max_bytes = settings.max_request_bytes
        self._timeout = settings.request_timeout
        self._buffers = buffers
        self._unkeyed_buffers = Buffers(UNKEYED_BODIES * self._max_bytes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        # With or without the prefix and a last slash, and with no redirect, which could lose it.
        path = scope["path"]
        path = path[len(self._root) :] if path.startswith(f"{self._root}/") else path
        scope["path"] = path.rstrip("/") or "/"
        if prefixed := _OF_A_MODEL.fullmatch(scope["path"]):
            scope["model"], scope["path"] = prefixed[1], prefixed[2] or "/"
        protocol, is_writing = protocol_of(scope["path"]), scope["method"] in _WRITING
        is_open = not is_writing and bool(_OPEN.fullmatch(scope["path"]))
        # DeepL's clients send a body with a GET.
        has_body = is_writing or bool(protocol.key_field and not is_open)
        has_key = "authorization" in headers
        who = headers.get(CALLER_HEADER) or (scope["client"] or "-")[0]
        key_name = self._keys.name_of(headers.get("authorization"))
        exchange = Exchange("-", headers, who, has_body, key_name)
        has_begun = 0  # with this status

        def describe(status: Status) -> dict[str, Any]:
            code = status.http and protocol.statuses(has_key).get(status.http, status.http)
            # The path of a request that found no route or model is the caller's text.
            is_private = code == 404 or "pattern" not in scope or "{secret}" in scope["pattern"]
            found = {
                "http.request.method": scope["method"],
                "http.route": scope.get("pattern"),
                "http.response.status_code": has_begun or code,
                "url.scheme": scope["scheme"],
                "url.path": None if is_private else path,
                "network.protocol.version": scope["http_version"],
                "client.address": (scope["client"] or [None])[0],
            }
            return {name: value for name, value in found.items() if value}

        exchange.describe = describe

        async def send_with_id(message: Message) -> None:
            nonlocal has_begun
            if message["type"] == "http.response.start":
                has_begun = message["status"]
                own = ((name.encode(), value.encode()) for name, value in exchange.headers())
                message["headers"] = [*message["headers"], *own]
            await send(message)

        try:
            with exchange:
                try:
                    field = protocol.key_field if key_name is None and not is_open else None
                    if key_name is None and not is_open and not field:
                        raise unauthorized()
                    if has_body:
                        with Claim(self._buffers) as claim:
                            with Claim(self._unkeyed_buffers) as unkeyed:
                                body = await self._read(
                                    headers, receive, unkeyed if field else claim
                                )
                                key = await _field(scope, body, field) if field else None
                            if field:
                                has_key = has_key or bool(key)
                                exchange.vouch(self._name_of(key))
                                claim.resize(len(body))
                            await self._post(scope, body, receive, send_with_id)
                    else:
                        await self._app(scope, receive, send_with_id)
                except _CallerLeftError:
                    exchange.code = "cancelled"
                finally:
                    # The route's pattern, since the path itself is the caller's text.
                    exchange.route = scope.get("pattern", "-")
        except RequestError as error:
            told = protocol.error_body(error)
            if isinstance(error, UploadTimeoutError):
                error.headers["Connection"] = "close"
            if has_begun:  # only a stream can fail after its status
                await send({"type": "http.response.body", "body": server_sent_event(told)})
            else:
                status = protocol.statuses(has_key).get(error.http_status, error.http_status)
                await json_response(told, status, error.headers)(scope, receive, send_with_id)

    def _name_of(self, key: object) -> str:
        if (name := self._keys.name_of(f"Bearer {key}" if isinstance(key, str) else None)) is None:
            raise unauthorized()
        return name

    async def _post(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        unread = [{"type": "http.request", "body": body}]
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

    async def _read(self, headers: Headers, receive: Receive, claim: Claim) -> bytes:
        if int(headers.get("content-length", 0)) > self._max_bytes:
            raise too_many_bytes(self._max_bytes)
        body = bytearray()
        message: Message = {"more_body": True}
        try:
            async with asyncio.timeout(self._timeout):
                while message.get("more_body"):
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        raise _CallerLeftError
                    body += message.get("body", b"")
                    if len(body) > self._max_bytes:
                        raise too_many_bytes(self._max_bytes)
                    claim.resize(len(body))
            encoding = headers.get("content-encoding", "identity").lower()
            return bytes(body) if encoding == "identity" else self._inflate(body, encoding, claim)
        except TimeoutError:
            raise too_slow_to_arrive(self._timeout) from None
        finally:
            body.clear()  # an error's traceback would keep it

    def _inflate(self, body: bytearray, encoding: str, claim: Claim) -> bytes:
        if encoding not in ("gzip", "deflate"):
            raise MalformedRequestError("Content-Encoding should be gzip or deflate, or absent.")
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # it reads either header
        try:
            plain = inflater.decompress(body, self._max_bytes + 1)
        except zlib.error:
            plain = b""
        if len(plain) > self._max_bytes:
            raise too_many_bytes(self._max_bytes)
        if not inflater.eof or inflater.unused_data:
            raise MalformedRequestError(f"The body is not one whole {encoding} stream.")
        claim.resize(len(plain))
        return plain
