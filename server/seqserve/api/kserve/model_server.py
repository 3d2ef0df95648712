"""Fits a predictor into KServe's own ModelServer, where it keeps the promises of `seqserve serve`.

KServe's handlers know nothing of API keys, limits or callers that hang up, and let anyone unload a
model. So the calls that name one of the predictor's models go to seqserve's own handlers, on
KServe's listeners. Calls to the server's other models are left alone.
"""

import asyncio
import atexit
import contextlib
import gc
import re
import signal
from typing import Any

from kserve.protocol.grpc import server as kserve_grpc
from kserve.protocol.grpc.servicer import InferenceServicer
from starlette.middleware import Middleware
from starlette.types import ASGIApp, Receive, Scope, Send

from seqserve.api.http.app import create_app
from seqserve.api.http.buffers import BufferBudget
from seqserve.api.http.guard import Guard
from seqserve.api.kserve.dataplane import RepositoryExtension, SeqserveDataPlane
from seqserve.api.kserve.grpc_server import GrpcGuard
from seqserve.api.kserve.hooks import Hooks
from seqserve.api.kserve.sdk import kserve
from seqserve.api.telemetry.setup import telemetry
from seqserve.contract.errors import StartError
from seqserve.settings import LISTENER_SETTINGS

_GRPC_SERVICE = "/inference.GRPCInferenceService"
# The paths that name a model. The last is seqserve's own, and is here for whoever is on call.
_MODEL_PATH = re.compile(
    r"/(?:v1|v2|v2/repository)/models/(?P<name>[^/:]+)(?:[/:].*)?|/models/(?P<status_of>[^/]+)/status"
)
_SERVER_READY_PATH = "/v2/health/ready"


class _Attachment:
    """One predictor in a ModelServer, with seqserve's handlers for its models."""

    def __init__(self, hooks: Hooks, server: Any) -> None:
        self.hooks, self._server = hooks, server
        service = hooks.service
        budget = BufferBudget(service.settings.buffered_bytes)
        self.rest = Guard(create_app(hooks, uploads=None), service, budget)
        self._grpc_guard = GrpcGuard(service, budget)
        dataplane = SeqserveDataPlane(server.registered_models, hooks)
        self._servicer = InferenceServicer(dataplane, RepositoryExtension(service))

    def serves(self, name: str) -> bool:
        """Return whether it has a model of this name, which no other model of the server has."""
        registered = self._server.registered_models.get_model(name)
        is_taken = registered is not None and registered is not self.hooks.predictor
        return name in self.hooks.service.models.entries and not is_taken

    async def answer_grpc(self, method_name: str, request: Any, context: Any) -> Any:
        """Return the response to a gRPC call. KServe's interceptor sends any RequestError on."""
        method = getattr(self._servicer, method_name)
        return await self._grpc_guard.answer(
            method, f"{_GRPC_SERVICE}/{method_name}", request, context
        )


# KServe has one application for a process, so these are the process's too.
_attachments: list[_Attachment] = []


def attach(hooks: Hooks) -> None:
    """Fit a predictor into the ModelServer that it is registered with, unless it is there already.

    Raises StartError for a setting that cannot work in that server.
    """
    if any(attachment.hooks is hooks for attachment in _attachments):
        return
    server = _server_of(hooks.predictor)
    if server is None:  # something else calls it, and `Predictor.__call__` keeps the promises
        return
    _check_settings(hooks, server)
    if not _attachments:
        until_exit = contextlib.ExitStack()
        until_exit.enter_context(telemetry(hooks.service.settings))
        atexit.register(until_exit.close)
        # The end of the list is innermost, so the program's own middleware still sees every call.
        kserve.model_server.app.user_middleware.append(Middleware(_RestDispatcher))
        kserve_grpc.InferenceServicer = _GrpcDispatcher  # KServe has no other way to give it one
    _attachments.append(_Attachment(hooks, server))


def reload_on_sighup() -> None:
    """Have SIGHUP reload the attached predictors' models, where it would end the process."""

    def reload_all() -> None:
        for attachment in _attachments:
            attachment.hooks.service.reload()

    if _attachments:
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reload_all)


def _server_of(predictor: Any) -> Any:
    """Return the ModelServer that has this model, or None. KServe does not tell a model which."""
    for candidate in gc.get_objects():
        # `isinstance` would read `__class__`, which wakes up other libraries' lazy objects.
        if issubclass(type(candidate), kserve.ModelServer):
            models = getattr(candidate, "registered_models", None)
            if models and predictor in models.get_models().values():
                return candidate
    return None


def _check_settings(hooks: Hooks, server: Any) -> None:
    """Raise StartError for anything that was asked for, and that this server would not do."""
    if server.workers != 1:
        raise StartError(
            f"ModelServer has workers={server.workers}, and a Predictor needs workers=1. It runs "
            "the model in processes of its own: for more of those, set devices"
        )
    settings = hooks.service.settings
    # The values that describe what a ModelServer does anyway.
    in_effect: dict[str, tuple[Any, ...]] = {
        "host": ("0.0.0.0", "::"),
        "http_port": (server.http_port,),
        "grpc_port": (server.grpc_port,),
        "enable_grpc": (server.enable_grpc,),
        "tls_certificate": (None,),
        "tls_key": (None,),
        "cors_origins": ((),),
        "root_path": ("",),
        "playground": (False,),
        "state_dir": ("none", None),
        "predictor_class": (None, _class_name(hooks.predictor)),
    }
    refused = [
        name
        for name in LISTENER_SETTINGS
        if name in settings.model_fields_set
        and getattr(settings, name) not in in_effect.get(name, ())
    ]
    if refused:
        raise StartError(
            f"Bad setting: {', '.join(refused)} cannot apply in a ModelServer, which has listeners "
            "of its own. Leave that out, or run `seqserve serve --predictor_class`"
        )


def _class_name(predictor: Any) -> str:
    return f"{type(predictor).__module__}:{type(predictor).__qualname__}"


def _attachment_for(name: str) -> _Attachment | None:
    return next((attachment for attachment in _attachments if attachment.serves(name)), None)


def _unready_attachment() -> _Attachment | None:
    unready = (attachment for attachment in _attachments if not attachment.hooks.service.is_ready())
    return next(unready, None)


class _RestDispatcher:
    """ASGI middleware that gives the requests for a predictor's models to seqserve's routes."""

    def __init__(self, app: ASGIApp) -> None:
        self._kserve_app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        attachment = None
        if scope["type"] == "http":
            if match := _MODEL_PATH.fullmatch(scope["path"]):
                attachment = _attachment_for(match["name"] or match["status_of"])
            elif scope["path"] == _SERVER_READY_PATH:  # KServe's own answer is always yes
                attachment = _unready_attachment()
        app = attachment.rest if attachment else self._kserve_app
        await app(scope, receive, send)


class _GrpcDispatcher(InferenceServicer):  # type: ignore[misc]
    """KServe's servicer, which gives the calls for a predictor's models to its own servicer."""

    async def _dispatch(self, method_name: str, field: str, request: Any, context: Any) -> Any:
        """Answer a call whose request has the model's name in this field."""
        if attachment := _attachment_for(getattr(request, field)):
            return await attachment.answer_grpc(method_name, request, context)
        return await getattr(super(), method_name)(request, context)

    async def ModelInfer(self, request: Any, context: Any) -> Any:  # noqa: N802
        return await self._dispatch("ModelInfer", "model_name", request, context)

    async def ModelMetadata(self, request: Any, context: Any) -> Any:  # noqa: N802
        return await self._dispatch("ModelMetadata", "name", request, context)

    async def ModelReady(self, request: Any, context: Any) -> Any:  # noqa: N802
        return await self._dispatch("ModelReady", "name", request, context)

    async def RepositoryModelLoad(self, request: Any, context: Any) -> Any:  # noqa: N802
        return await self._dispatch("RepositoryModelLoad", "model_name", request, context)

    async def RepositoryModelUnload(self, request: Any, context: Any) -> Any:  # noqa: N802
        return await self._dispatch("RepositoryModelUnload", "model_name", request, context)

    async def ServerReady(self, request: Any, context: Any) -> Any:  # noqa: N802
        if attachment := _unready_attachment():
            return await attachment.answer_grpc("ServerReady", request, context)
        return await super().ServerReady(request, context)
