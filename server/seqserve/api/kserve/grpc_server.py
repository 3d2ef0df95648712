"""KServe's gRPC servicer, on a server that obeys `host`: KServe's own listens everywhere."""

import asyncio
import json
from functools import partial
from typing import Any
from urllib.parse import unquote

import grpc
from kserve.errors import InvalidInput
from kserve.protocol.grpc.grpc_predict_v2_pb2_grpc import add_GRPCInferenceServiceServicer_to_server
from kserve.protocol.grpc.servicer import InferenceServicer

from seqserve.api.http.buffers import Buffers, Claim
from seqserve.api.telemetry.exchange import Exchange, Status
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

MAX_STATUS_CHARS = 4000  # clients refuse metadata over 8 KiB, and escaping adds to it
IDLE_SECONDS = 300
_PROBES = ("/ServerLive", "/ServerReady", "/ModelReady")
PROMPT_SECONDS = 1  # gRPC tells no size before a message is whole. A slower one counts as large.


class _Guard(grpc.aio.ServerInterceptor):  # type: ignore[misc]
    def __init__(self, service: Service, buffers: Buffers) -> None:
        settings = service.settings
        self._keys = ApiKeys(settings.api_key)
        self._max_bytes = settings.max_request_bytes
        self._timeout = settings.request_timeout
        self._buffers = buffers

    async def intercept_service(self, continuation: Any, details: Any) -> Any:
        """A stream of one message is the same on the wire, and its reading can have a deadline."""
        handler = await continuation(details)
        return handler and grpc.stream_unary_rpc_method_handler(
            partial(self._call, handler.unary_unary, details.method),
            handler.request_deserializer,
            handler.response_serializer,
        )

    async def _call(self, method: Any, name: str, _: object, context: Any) -> Any:
        metadata = dict(context.invocation_metadata())
        peer = unquote(context.peer()).partition(":")[2].rpartition(":")[0].strip("[]")
        with Claim(self._buffers) as claim:
            key_name = self._keys.name_of(metadata.get("authorization"))
            is_allowed = key_name is not None or name.endswith(_PROBES)
            request = await self._read(context, claim) if is_allowed else unauthorized()
            metadata["x-request-id"] = metadata.get("x-request-id") or getattr(request, "id", "")
            who = metadata.get(CALLER_HEADER) or peer
            exchange = Exchange(name, metadata, who, name.endswith("/ModelInfer"), key_name)
            exchange.describe = partial(_describe, name, peer)
            trailer = [("x-request-id", exchange.request_id)]
            try:
                with exchange:
                    if isinstance(request, RequestError):
                        raise request.copy()
                    try:
                        response = await method(request, context)
                    except InvalidInput:
                        raise invalid(
                            "inputs", "should be BYTES, each with contents or raw contents"
                        ) from None
            except RequestError as error:
                await context.abort(error.status_code, _status_message(error), tuple(trailer))
        # Not earlier: KServe's servicer trips over it.
        context.set_trailing_metadata(exchange.headers())
        return response

    async def _read(self, context: Any, claim: Claim) -> Any:
        """The message, or the error to answer with."""
        reading = asyncio.ensure_future(context.read())
        try:
            async with asyncio.timeout(self._timeout):
                await asyncio.wait([reading], timeout=PROMPT_SECONDS)
                if not reading.done():
                    claim.resize(self._max_bytes)
                request = await reading
            if request is grpc.aio.EOF:
                return MalformedRequestError("The call ended with no message.")
            if request.ByteSize() > self._max_bytes:
                return too_many_bytes(self._max_bytes)
            claim.resize(request.ByteSize())
        except TimeoutError:
            return too_slow_to_arrive(self._timeout)
        except RequestError as error:
            return error
        finally:
            reading.cancel()
        return request


def _describe(name: str, peer: str, status: Status) -> dict[str, Any]:
    service, _, method = name.removeprefix("/").partition("/")
    found = {"rpc.system": "grpc", "rpc.service": service, "rpc.method": method}
    return found | {"rpc.grpc.status_code": status.grpc.value[0], "client.address": peer}


def _status_message(error: RequestError) -> str:
    body: Any = error.body()
    while len(message := json.dumps(body)) > MAX_STATUS_CHARS and body["details"]:
        kept = body["details"][: len(body["details"]) * 3 // 4]
        body |= {"details": kept, "details_omitted": len(error.items) - len(kept)}
    return message


def grpc_server(
    dataplane: Any, repository: Any, service: Service, buffers: Buffers
) -> grpc.aio.Server:
    settings = service.settings
    server = grpc.aio.server(
        interceptors=[_Guard(service, buffers)],
        options=[
            # A message somewhat over the limit gets our error. gRPC itself refuses a huge one.
            ("grpc.max_receive_message_length", min(2 * settings.max_request_bytes, 2**31 - 1)),
            ("grpc.max_send_message_length", -1),
            ("grpc.max_allowed_incoming_connections", settings.max_connections),
            ("grpc.max_connection_idle_ms", IDLE_SECONDS * 1000),  # a client connects again
            (
                "grpc.server_handshake_timeout_ms",
                min(int(settings.request_timeout * 1000), 120_000),
            ),
            ("grpc.so_reuseport", 0),  # or a second server would silently share the port
        ],
    )
    add_GRPCInferenceServiceServicer_to_server(InferenceServicer(dataplane, repository), server)
    return server
