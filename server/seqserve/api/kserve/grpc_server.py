"""Serves V2 over gRPC, with KServe's servicer.

The server is built here because KServe's own ignores the setting `host`, and listens everywhere. An
interceptor does for each call what the Guard does for REST: it checks the API key, limits the size
and time of the upload, logs the call, and turns errors into statuses.
"""

import asyncio
import contextlib
import json
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import unquote

import grpc
from kserve.errors import InvalidInput
from kserve.protocol.grpc.grpc_predict_v2_pb2_grpc import add_GRPCInferenceServiceServicer_to_server
from kserve.protocol.grpc.servicer import InferenceServicer

from seqserve.api.connection_limits import Peer
from seqserve.api.http.buffers import BufferBudget, BufferReservation
from seqserve.api.telemetry.exchange import Exchange, StatusCodes
from seqserve.front.service import Service
from seqserve.request.api_keys import ApiKeys, unauthorized
from seqserve.request.context import CALLER_HEADER
from seqserve.request.errors import (
    MalformedRequestError,
    RequestError,
    invalid,
    too_many_bytes,
    too_slow_to_arrive,
)
from seqserve.settings import Settings

MAX_STATUS_CHARS = 4000  # clients refuse metadata of over 8 KiB, and escaping lengthens it
IDLE_SECONDS = 300  # an idle connection is then closed, and its client connects again when needed
MAX_HANDSHAKE_MS = 120_000
MAX_OPTION_VALUE = 2**31 - 1  # gRPC's options are C ints
# gRPC does not tell a message's size until it is whole. A message that takes longer than this to
# arrive is assumed to be of the largest size.
SMALL_MESSAGE_SECONDS = 1
_PUBLIC_METHODS = ("/ServerLive", "/ServerReady", "/ModelReady")  # these need no API key


def create_grpc_server(
    dataplane: Any, repository: Any, settings: Settings, guard: "GrpcGuard", max_connections: int
) -> grpc.aio.Server:
    """Return a server that has KServe's inference service. It has no port yet, and is stopped."""
    # A message somewhat over the limit gets seqserve's error. gRPC itself refuses a huge one.
    max_message_bytes = min(2 * settings.max_request_bytes, MAX_OPTION_VALUE)
    handshake_ms = min(int(settings.request_timeout * 1000), MAX_HANDSHAKE_MS)
    server = grpc.aio.server(
        interceptors=[guard],
        options=[
            ("grpc.max_receive_message_length", max_message_bytes),
            ("grpc.max_send_message_length", -1),  # no limit
            ("grpc.max_allowed_incoming_connections", max_connections),
            ("grpc.max_connection_idle_ms", IDLE_SECONDS * 1000),
            ("grpc.server_handshake_timeout_ms", handshake_ms),
            ("grpc.so_reuseport", 0),  # otherwise a second server would silently share the port
        ],
    )
    add_GRPCInferenceServiceServicer_to_server(InferenceServicer(dataplane, repository), server)
    return server


class GrpcGuard(grpc.aio.ServerInterceptor):  # type: ignore[misc]
    """The interceptor that every call passes on its way to KServe's servicer."""

    def __init__(self, service: Service, budget: BufferBudget) -> None:
        settings = self._settings = service.settings
        self._keys = ApiKeys(settings.api_key)
        self._max_bytes = settings.max_request_bytes
        self._timeout = settings.request_timeout
        self._budget = budget
        self.busy_peers = Counter[Peer]()  # the calls in progress on each connection

    async def intercept_service(self, continuation: Any, details: Any) -> Any:
        """Return the method's handler, wrapped in `_handle`, or None if there is no such method.

        The wrapper takes its request as a stream. A stream of one message is the same on the wire
        as a unary request, but the server reads it itself, and so can give the read a deadline.
        """
        handler = await continuation(details)
        if handler is None:
            return None
        return grpc.stream_unary_rpc_method_handler(
            partial(self._handle, handler.unary_unary, details.method),
            handler.request_deserializer,
            handler.response_serializer,
        )

    async def answer(self, method: Any, method_name: str, request: Any, context: Any) -> Any:
        """Return the servicer's response to a request that has been read, and log the call.

        `request` may be the error that reading it gave. Raises RequestError, whose `details` are
        then the message for the call's status.
        """
        metadata = dict(context.invocation_metadata())
        metadata["x-request-id"] = metadata.get("x-request-id") or getattr(request, "id", "")
        client_address, _ = _peer(context.peer())
        exchange = Exchange(
            self._settings,
            route=method_name,
            headers=metadata,
            caller=metadata.get(CALLER_HEADER) or client_address,
            key_name=self._keys.authenticate(metadata.get("authorization")),
            is_reported=method_name.endswith("/ModelInfer"),
        )
        exchange.trace_attributes = partial(_trace_attributes, method_name, client_address)
        try:
            with exchange:
                if not self._is_authorized(method_name, context):
                    raise unauthorized()
                if isinstance(request, RequestError):
                    raise request.copy()
                if request.ByteSize() > self._max_bytes:
                    raise too_many_bytes(self._max_bytes)
                response = await _call_servicer(method, request, context)
        except RequestError as error:
            error.details = _status_message(error)
            context.set_trailing_metadata([("x-request-id", exchange.request_id)])
            raise
        # KServe's servicer fails if the trailing metadata is set before it has run.
        context.set_trailing_metadata(exchange.headers())
        return response

    async def _handle(self, method: Any, method_name: str, _stream: object, context: Any) -> Any:
        """Read a call's message and return its response, or abort the call with its error."""
        with self._counting(_peer(context.peer())), BufferReservation(self._budget) as reservation:
            # The message may hold the request's id, so it is read before the exchange begins. An
            # error waits until then, so that it is logged and has that id.
            request = None
            if self._is_authorized(method_name, context):
                request = await self._read_message_or_error(context, reservation)
            try:
                return await self.answer(method, method_name, request, context)
            except RequestError as error:
                await context.abort(error.status_code, error.details)

    @contextlib.contextmanager
    def _counting(self, peer: Peer) -> Iterator[None]:
        self.busy_peers[peer] += 1
        try:
            yield
        finally:
            self.busy_peers[peer] -= 1
            if not self.busy_peers[peer]:
                del self.busy_peers[peer]

    def _is_authorized(self, method_name: str, context: Any) -> bool:
        authorization = dict(context.invocation_metadata()).get("authorization")
        return self._keys.authenticate(authorization) is not None or method_name.endswith(
            _PUBLIC_METHODS
        )

    async def _read_message_or_error(self, context: Any, reservation: BufferReservation) -> Any:
        """Return the call's message, or the RequestError to answer with if it breaks a limit."""
        reading = asyncio.ensure_future(context.read())
        try:
            async with asyncio.timeout(self._timeout):
                await asyncio.wait([reading], timeout=SMALL_MESSAGE_SECONDS)
                if not reading.done():
                    reservation.resize(self._max_bytes)
                message = await reading
            if message is grpc.aio.EOF:
                return MalformedRequestError("The call ended with no message.")
            reservation.resize(min(message.ByteSize(), self._max_bytes))  # any more is refused
        except TimeoutError:
            return too_slow_to_arrive(self._timeout)
        except RequestError as error:
            return error
        finally:
            reading.cancel()
        return message


async def _call_servicer(method: Any, request: Any, context: Any) -> Any:
    try:
        return await method(request, context)
    except InvalidInput:
        raise invalid("inputs", "should be BYTES, each with contents or raw contents") from None


def _peer(peer: str) -> Peer:
    """Return a gRPC peer's host and port, from "ipv4:10.0.0.1:5000" or "ipv6:%5B::1%5D:5000"."""
    _scheme, _, host_and_port = unquote(peer).partition(":")
    host, _, port = host_and_port.rpartition(":")
    return host.strip("[]"), int(port) if port.isdigit() else 0


def _trace_attributes(method_name: str, client_address: str, codes: StatusCodes) -> dict[str, Any]:
    """Return the attributes of a call's span, by OpenTelemetry's conventions for RPC."""
    service, _, method = method_name.removeprefix("/").partition("/")
    return {
        "rpc.system": "grpc",
        "rpc.service": service,
        "rpc.method": method,
        "rpc.grpc.status_code": codes.grpc.value[0],
        "client.address": client_address,
    }


def _status_message(error: RequestError) -> str:
    """Return the error's body as JSON. Its last details are dropped, until it fits a status."""
    body: Any = error.body()
    message = json.dumps(body)
    while len(message) > MAX_STATUS_CHARS and body["details"]:
        kept = body["details"][: len(body["details"]) * 3 // 4]
        body |= {"details": kept, "details_omitted": len(error.items) - len(kept)}
        message = json.dumps(body)
    return message
