"""What every protocol does around a request: its id, caller, log line, metrics and errors."""

import asyncio
import itertools
import logging
import time
import traceback
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Any, NamedTuple, Self

from grpc import StatusCode

from seqserve.api.kserve.v2_tensors import InferBody
from seqserve.api.openai.shapes import ChatBody, CompletionBody
from seqserve.api.telemetry import traces
from seqserve.api.tgi.shapes import TgiBody, TgiParameters
from seqserve.front import metrics
from seqserve.request.context import begin_call, begin_request, begin_stats
from seqserve.request.errors import InternalError, RequestError
from seqserve.request.parameters import Parameters
from seqserve.request.schema import Body, Instance

REVISION_HEADER = "x-model-revision"
WARNINGS_HEADER = "x-seqserve-warnings"
_SHAPES = (Body, Instance, Parameters, InferBody, TgiBody, TgiParameters, ChatBody, CompletionBody)
_KNOWN_KEYS = {name for shape in _SHAPES for name in shape.model_fields}
log = logging.getLogger("seqserve.request")


class Status(NamedTuple):
    http: int | None
    grpc: StatusCode


_OK = Status(200, StatusCode.OK)
_STATUSES = {
    kind.code: Status(kind.http_status, kind.status_code) for kind in RequestError.__subclasses__()
}
_STATUSES["cancelled"] = Status(None, StatusCode.CANCELLED)


class Exchange:
    """Only a RequestError or a cancellation leaves this context."""

    def __init__(
        self,
        route: str,
        headers: Mapping[str, str],
        caller: str,
        counted: bool = True,
        key_name: str | None = None,
        is_timed: bool = True,
    ) -> None:
        self.request_id = begin_request(headers.get("x-request-id"))
        self.caller = begin_call(key_name or caller, bool(key_name))
        self.stats = begin_stats()
        self.route = route
        self.code = "ok"
        self.describe: Callable[[Status], dict[str, Any]] = lambda _: {}  # the call, for a trace
        self._headers = headers
        self._key_name = key_name
        self._counted = counted  # probes and scrapes are not
        self._is_timed = is_timed  # a document's minutes would hide the requests' latency
        self._began = time.perf_counter()

    def vouch(self, key_name: str) -> None:
        """For a key that came in the body."""
        if key_name:
            self._key_name, self.caller = key_name, begin_call(key_name, True)

    def headers(self) -> list[tuple[str, str]]:
        """For its reply, as far as they are known."""
        found = {"x-request-id": self.request_id, REVISION_HEADER: self.stats.revision}
        found[WARNINGS_HEADER] = ",".join(self.stats.warnings)
        return [(name, value) for name, value in found.items() if value]

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, stack: TracebackType | None
    ) -> None:
        if isinstance(error, RequestError):
            self.code = error.code
        elif isinstance(error, asyncio.CancelledError):
            self.code = "cancelled"
        elif error:
            self.code = InternalError.code
            # Without the exception's message, which can quote a caller's text.
            frames = "".join(traceback.format_tb(stack)).rstrip()
            log.error("id=%s raised %s:\n%s", self.request_id, type(error).__name__, frames)
        if self._counted:
            self._report(error)
        if isinstance(error, Exception) and not isinstance(error, RequestError):
            raise InternalError(
                "The server failed. Its log has the cause, under this request_id."
            ) from None

    def _report(self, error: BaseException | None) -> None:
        seconds, stats = time.perf_counter() - self._began, self.stats
        metrics.REQUESTS.labels(stats.model, self.code).inc()
        if key := self._key_name:
            metrics.CALLER_REQUESTS.labels(stats.model, key, self.code).inc()
            metrics.CALLER_TOKENS.labels(stats.model, key, "input").inc(stats.input_tokens)
            metrics.CALLER_TOKENS.labels(stats.model, key, "output").inc(stats.output_tokens)
        if self._is_timed:
            metrics.REQUEST_SECONDS.labels(stats.model).observe(seconds)
        facts: dict[str, Any] = {"route": self.route, "code": self.code}
        facts |= {"ms": round(seconds * 1000, 1), "caller": self.caller}
        if stats.instances:
            facts |= {"instances": stats.instances, "beams": stats.beams}
            facts |= {"input_tokens": stats.input_tokens, "output_tokens": stats.output_tokens}
        facts |= {f"{name}_ms": round(ms, 1) for name, ms in stats.milliseconds().items()}
        facts |= {"model": stats.model} if stats.model else {}
        if isinstance(error, RequestError) and (field := _field(error)):
            facts["field"] = field
        if traces.tracing:
            named = {"request_id": self.request_id} | facts
            call = self.describe(_STATUSES.get(self.code, _OK))
            facts["trace_id"] = traces.tracing.record(
                self._headers, self._began, stats, named, call
            )
        words = " ".join(f"{name}={value}" for name, value in facts.items())
        extra = {"facts": {"request_id": self.request_id} | facts}
        log.info("id=%s %s", self.request_id, words, extra=extra)


def _field(error: RequestError) -> str:
    """As far as its keys are known ones. An unknown key is the caller's text."""
    item = error.items[0] if error.items else {}
    parts = item.get("parts", {})
    field = item.get("field") or max(parts, key=parts.get, default="")
    keys = str(field).replace("[", ".").split(".")
    return ".".join(itertools.takewhile(_KNOWN_KEYS.__contains__, keys))
