"""Runs a predictor's hooks around the pipeline: `preprocess`, `predict` and `postprocess`.

A subclass's hook is the operator's code, and whatever it does must cost only its own request. So a
plain function runs on a thread, all hooks share the request's deadline, and an exception becomes
the structured error that fits it.
"""

import asyncio
import inspect
import logging
import re
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any

from kserve import errors as kserve_errors
from kserve import metrics as kserve_metrics
from kserve.model import InferenceVerb
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request

from seqserve.api.kserve import v2_tensors
from seqserve.api.kserve.sdk import InferRequest, InferResponse
from seqserve.api.telemetry.exchange import log_exception
from seqserve.contract.errors import is_retryable
from seqserve.front.service import Service
from seqserve.request.context import current_stats
from seqserve.request.errors import (
    MalformedRequestError,
    NotFoundError,
    RequestError,
    UnavailableError,
    deadline_exceeded,
    see_the_log,
)
from seqserve.request.schema import parse_json

Headers = dict[str, str]

HOOKS = ("preprocess", "predict", "explain", "postprocess")
# The hooks' deadline is this much later than the pipeline's, so that the queue sees its own misses.
DEADLINE_SLACK_SECONDS = 0.25
_HEADER_NAME = re.compile(r"[a-z0-9_.-]+")  # what both HTTP and gRPC's metadata allow
_HEADER_VALUE = re.compile(r"[ -~]*")
_TIMERS = {
    "preprocess": kserve_metrics.PRE_HIST_TIME,
    "predict": kserve_metrics.PREDICT_HIST_TIME,
    "explain": kserve_metrics.EXPLAIN_HIST_TIME,
    "postprocess": kserve_metrics.POST_HIST_TIME,
}

# The hooks that the request in hand is running under, and the name of the model that it is for.
_current: ContextVar[tuple["Hooks", str] | None] = ContextVar("hooks", default=None)


class Hooks:
    """One predictor as its routes call it. It serves every model of the service."""

    def __init__(self, predictor: Any, base_class: type, service: Service) -> None:
        """A method of the predictor counts as overridden if it is not that of `base_class`."""
        self.predictor, self.service = predictor, service
        self._overridden = {
            name
            for name in (*HOOKS, "__call__", "healthy")
            if getattr(type(predictor), name) is not getattr(base_class, name)
        }
        self._taking_response_headers = {
            name for name in HOOKS if _takes_response_headers(getattr(predictor, name))
        }

    def overrides(self, *names: str) -> bool:
        """Return whether the predictor's class has its own version of any of these methods."""
        return not self._overridden.isdisjoint(names)

    @property
    def requested_model(self) -> str | None:
        """The model that the request in hand is for, or None if no route has begun one."""
        current = _current.get()
        return current[1] if current and current[0] is self else None

    @contextmanager
    def for_model(self, name: str) -> Iterator[None]:
        """Run the block with `name` as the predictor's name."""
        token = _current.set((self, name))
        try:
            yield
        finally:
            _current.reset(token)

    # What routes call. Each raises RequestError.

    async def call(
        self, name: str, body: Any, headers: Headers, verb: InferenceVerb = InferenceVerb.PREDICT
    ) -> tuple[Any, Headers]:
        """Return the reply to a request for this model, and the headers that the hooks have set."""
        with self.for_model(name):
            # A subclass that overrides `__call__` need not take a verb, as KServe sends it none.
            verb_argument = {} if verb is InferenceVerb.PREDICT else {"verb": verb}
            reply: tuple[Any, Headers] = await self.predictor(
                body, headers=headers, **verb_argument
            )
            return reply

    async def preprocess(self, name: str, body: Any, headers: Headers) -> Any:
        """Return a V1 body as `preprocess` makes it, for a route that then runs it by itself."""
        if not self.overrides("preprocess"):
            return body
        with self.for_model(name):
            async with self._within_deadline(name):
                return await self._run_hook("preprocess", body, headers, {})

    async def check_model(self, name: str) -> None:
        """Raise RequestError unless the model is ready, and the subclass's `healthy` agrees."""
        self.service.check_model(name)
        if not await self.is_healthy(name):
            raise UnavailableError(f"The model {name} says that it is not healthy.")

    async def is_healthy(self, name: str) -> bool:
        """Return what the subclass's `healthy` says of this model, if it has one."""
        if not self.overrides("healthy"):
            return True
        with self.for_model(name):
            async with self._within_deadline(name):
                return bool(await self._run_override(self.predictor.healthy))

    # What the predictor's `__call__` calls

    async def run(self, body: Any, headers: Headers, verb: InferenceVerb) -> tuple[Any, Headers]:
        """Run the three hooks in turn, and return the reply in the type that the request had."""
        main_hook = "explain" if verb is InferenceVerb.EXPLAIN else "predict"
        if main_hook == "explain" and not self.overrides("explain"):
            raise no_explainer()
        if isinstance(body, bytes):  # KServe leaves it so unless its content type is exactly JSON's
            body = parse_json(body)
        elif isinstance(body, InferRequest) and self.overrides(*HOOKS):
            v2_tensors.unpack_binary_inputs(body)
        value, response_headers = body, Headers()
        async with self._within_deadline(self.predictor.name):
            for hook in ("preprocess", main_hook, "postprocess"):
                value = await self._run_hook(hook, value, headers, response_headers)
        return _in_type_of(body, value), _checked_headers(response_headers)

    @asynccontextmanager
    async def _within_deadline(self, name: str) -> AsyncIterator[None]:
        """Bound the time of a subclass's hooks, and have a drain wait for them."""
        if not self._overridden:  # the pipeline does both for itself
            yield
            return
        entry = self.service.check_ready(name)
        stats, timeout = current_stats(), entry.settings.request_timeout
        stats.model = name
        if entry.model:  # for a request that a hook answers by itself
            stats.revision = entry.model.revision
        try:
            with self.service.delaying_drain():
                async with asyncio.timeout(timeout + DEADLINE_SLACK_SECONDS):
                    yield
        except TimeoutError:  # one that a hook raises has become a 503 by now
            raise deadline_exceeded(timeout) from None

    async def _run_hook(
        self, name: str, value: Any, headers: Headers, response_headers: Headers
    ) -> Any:
        hook, arguments = getattr(self.predictor, name), [value, headers]
        if name in self._taking_response_headers:
            arguments.append(response_headers)
        with _TIMERS[name].labels(self.predictor.name).time():
            if name not in self._overridden:
                return await hook(*arguments)
            with current_stats().timing(name):
                result = await self._run_override(hook, *arguments)
        if result is None:
            raise TypeError(f"{type(self.predictor).__name__}.{name} returned nothing")
        return result

    async def _run_override(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Return the result of one of the subclass's methods, which may be plain or async."""
        try:
            if inspect.iscoroutinefunction(method):
                return await method(*arguments)
            result = await run_in_threadpool(method, *arguments)
            # A plain method may end in `return super().predict(...)`, which is async.
            return await result if inspect.isawaitable(result) else result
        except RequestError:
            raise
        except (Exception, SystemExit) as error:
            raise self._as_request_error(error) from None

    def _as_request_error(self, error: BaseException) -> RequestError:
        """Return the error that the caller gets for a hook's exception, and log a failure."""
        if isinstance(error, kserve_errors.InvalidInput):  # KServe's own server gives a 400
            return MalformedRequestError(str(error.reason))
        if isinstance(error, HTTPException) and (kind := _error_class_of(error.status_code)):
            return kind(str(error.detail))
        has_message = self.service.settings.log_exception_messages
        if is_retryable(error) or isinstance(error, kserve_errors.ModelNotReady):
            log_exception(error, with_message=has_message, level=logging.WARNING)
            return UnavailableError("Something that the model needs is unavailable. Try again.")
        log_exception(error, with_message=has_message)
        return see_the_log()


def hooks_of(request: Request) -> Hooks:
    """Return the hooks of the predictor that this request is for."""
    hooks: Hooks = request.scope["hooks"]
    return hooks


def no_explainer() -> NotFoundError:
    """Return the error for `:explain` on a predictor that has no such hook."""
    return NotFoundError("This model has no explainer. Use :predict.")


def _takes_response_headers(hook: Callable[..., Any]) -> bool:
    """KServe's hooks may leave out their third parameter, `response_headers`."""
    try:
        inspect.signature(hook).bind("payload", "headers", "response_headers")
    except TypeError:
        return False
    return True


def _error_class_of(http_status: int) -> type[RequestError] | None:
    """Return the most general of seqserve's errors that has this status."""
    return next(
        (kind for kind in RequestError.__subclasses__() if kind.http_status == http_status), None
    )


def _in_type_of(request: Any, reply: Any) -> Any:
    """Convert a reply if the hooks have made it in the other protocol's type than the request's."""
    if not isinstance(request, InferRequest) or isinstance(reply, InferResponse):
        return reply
    if isinstance(reply, dict) and isinstance(reply.get("predictions"), list):
        return v2_tensors.to_response(request, reply["predictions"])
    raise TypeError("The reply to a V2 request should be an InferResponse, or have `predictions`")


def _checked_headers(headers: Headers) -> Headers:
    """Return the headers with lower-case names. Raises ValueError if one cannot be sent."""
    checked = {str(name).lower(): str(value) for name, value in headers.items()}
    checked.pop("content-length", None)
    for name, value in checked.items():
        if not _HEADER_NAME.fullmatch(name) or not _HEADER_VALUE.fullmatch(value):
            raise ValueError("A hook has set a response header that is not printable ASCII")
    return checked
