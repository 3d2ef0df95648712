"""KServe's gRPC servicer, on a server that obeys `host`: KServe's own listens everywhere."""

import json
from collections.abc import Callable
from typing import Any

import grpc
from grpc_interceptor import AsyncServerInterceptor
from kserve.errors import InvalidInput
from kserve.protocol.grpc.grpc_predict_v2_pb2_grpc import add_GRPCInferenceServiceServicer_to_server
from kserve.protocol.grpc.servicer import InferenceServicer

from seqserve.api.exchange import Exchange
from seqserve.request.errors import RequestError, invalid, too_many_bytes

MAX_STATUS_CHARS = 4000  # clients refuse metadata over 8 KiB, and escaping adds to it


class _Guard(AsyncServerInterceptor):
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes

    async def intercept(
        self, method: Callable[..., Any], request_or_iterator: Any, context: Any, method_name: str
    ) -> Any:
        offered = dict(context.invocation_metadata()).get("x-request-id")
        offered = offered or getattr(request_or_iterator, "id", None)
        exchange = Exchange(method_name, offered, counted=method_name.endswith("/ModelInfer"))
        trailer = (("x-request-id", exchange.request_id),)
        try:
            with exchange:
                if request_or_iterator.ByteSize() > self._max_bytes:
                    raise too_many_bytes(self._max_bytes)
                try:
                    response = await method(request_or_iterator, context)
                except InvalidInput:
                    raise invalid(
                        "inputs", "should be BYTES, each with contents or raw contents"
                    ) from None
        except RequestError as error:
            await context.abort(error.status_code, _status_message(error), trailer)
        context.set_trailing_metadata(trailer)  # not earlier: KServe's servicer trips over it
        return response


def _status_message(error: RequestError) -> str:
    body = error.body()
    while len(message := json.dumps(body)) > MAX_STATUS_CHARS and body["details"]:
        kept = body["details"][: len(body["details"]) * 3 // 4]
        body |= {"details": kept, "details_omitted": len(error.items) - len(kept)}
    return message


def grpc_server(dataplane: Any, repository: Any, max_bytes: int) -> grpc.aio.Server:
    server = grpc.aio.server(
        interceptors=[_Guard(max_bytes)],
        options=[
            # A message somewhat over the limit gets our error. gRPC itself refuses a huge one.
            ("grpc.max_receive_message_length", min(2 * max_bytes, 2**31 - 1)),
            ("grpc.max_send_message_length", -1),
            ("grpc.so_reuseport", 0),  # or a second server would silently share the port
        ],
    )
    add_GRPCInferenceServiceServicer_to_server(InferenceServicer(dataplane, repository), server)
    return server
