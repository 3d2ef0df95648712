"""What every protocol does around a request.

An `Exchange` gives the request its id and its caller. When the request ends, it writes the log
line, the metrics and the trace, and it hides an unexpected exception behind an InternalError.
Nothing that it records quotes the request's body.
"""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import Any, NamedTuple, Self

from grpc import StatusCode

from seqserve.api.kserve.v2_tensors import InferBody
from seqserve.api.openai.shapes import ChatBody, CompletionBody
from seqserve.api.telemetry import traces
from seqserve.api.tgi.shapes import TgiBody, TgiParameters
from seqserve.contract.errors import describe_exception
from seqserve.front import metrics
from seqserve.request.context import begin_call, begin_request, begin_stats, current_request_id
from seqserve.request.errors import InternalError, RequestError, see_the_log
from seqserve.request.parameters import Parameters
from seqserve.request.schema import Body, Instance
from seqserve.settings import Settings

log = logging.getLogger("seqserve.request")

REVISION_HEADER = "x-model-revision"
WARNINGS_HEADER = "x-seqserve-warnings"

# An exchange ends with one of these two codes, or with the code of a RequestError.
OK = "ok"
CANCELLED = "cancelled"

_SHAPES = (Body, Instance, Parameters, InferBody, TgiBody, TgiParameters, ChatBody, CompletionBody)
_SIZES = ("tokens", "characters", "instances", "seconds", "limit")  # keys of an error's detail
_KNOWN_KEYS = {name for shape in _SHAPES for name in shape.model_fields}


class StatusCodes(NamedTuple):
    """How an exchange ended, as each protocol tells it. HTTP has no status for a cancellation."""

    http: int | None
    grpc: StatusCode


_SUCCESS_STATUSES = StatusCodes(200, StatusCode.OK)
_FAILURE_STATUSES = {
    error_type.code: StatusCodes(error_type.http_status, error_type.status_code)
    for error_type in RequestError.__subclasses__()
}
_FAILURE_STATUSES[CANCELLED] = StatusCodes(None, StatusCode.CANCELLED)


class Exchange:
    """A context manager around one request. Only a RequestError or a cancellation leaves it.

    The name of the request's API key, if it has one, outranks `caller`. Probes and scrapes turn off
    `is_reported`, and leave no log line, metrics or trace. A document turns off `is_timed`, because
    the minutes that it takes would hide the latency of ordinary requests.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        route: str,
        headers: Mapping[str, str],
        caller: str,
        key_name: str | None = None,
        is_reported: bool = True,
        is_timed: bool = True,
    ) -> None:
        self.request_id = begin_request(headers.get("x-request-id"))
        self.caller = begin_call(key_name or caller, bool(key_name))
        self.stats = begin_stats()
        self.route = route
        self.code = OK
        # A protocol sets this, to add its own attributes to the request's span.
        self.trace_attributes: Callable[[StatusCodes], dict[str, Any]] = lambda _: {}
        self._logs_exception_messages = settings.log_exception_messages
        self._headers = headers
        self._key_name = key_name
        self._is_reported = is_reported
        self._is_timed = is_timed
        self._began = time.perf_counter()

    def authenticate(self, key_name: str) -> None:
        """Attribute the request to a key that came in its body. An unnamed key changes nothing."""
        if key_name:
            self._key_name = key_name
            self.caller = begin_call(key_name, True)

    def headers(self) -> list[tuple[str, str]]:
        """Return the headers to add to the reply, as far as their values are known by now."""
        headers = self.stats.reply_headers | {
            "x-request-id": self.request_id,
            REVISION_HEADER: self.stats.revision,
            WARNINGS_HEADER: ",".join(self.stats.warnings),
        }
        return [(name, value) for name, value in headers.items() if value]

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, error_type: object, error: BaseException | None, stack: TracebackType | None
    ) -> None:
        if isinstance(error, RequestError):
            self.code = error.code
        elif isinstance(error, asyncio.CancelledError):
            self.code = CANCELLED
        elif error:
            self.code = InternalError.code
            log_exception(error, with_message=self._logs_exception_messages)
        if self._is_reported:
            self._report(error)
        if isinstance(error, Exception) and not isinstance(error, RequestError):
            raise see_the_log() from None

    def _report(self, error: BaseException | None) -> None:
        """Record the request in the metrics, the trace and the log."""
        seconds = time.perf_counter() - self._began
        self._update_metrics(seconds)
        facts = self._facts(seconds, error)
        if traces.tracing:
            statuses = _FAILURE_STATUSES.get(self.code, _SUCCESS_STATUSES)
            facts["trace_id"] = traces.tracing.record(
                headers=self._headers,
                began=self._began,
                stats=self.stats,
                facts={"request_id": self.request_id} | facts,
                protocol_attributes=self.trace_attributes(statuses),
            )
        text = " ".join(f"{name}={value}" for name, value in facts.items())
        json_fields = {"request_id": self.request_id} | facts
        log.info("id=%s %s", self.request_id, text, extra={"facts": json_fields})

    def _update_metrics(self, seconds: float) -> None:
        stats = self.stats
        metrics.REQUESTS.labels(stats.model, self.code).inc()
        if key_name := self._key_name:
            metrics.CALLER_REQUESTS.labels(stats.model, key_name, self.code).inc()
            for model in {stats.model, *stats.input_tokens}:
                for kind, tokens in (
                    ("input", stats.input_tokens),
                    ("output", stats.output_tokens),
                ):
                    metrics.CALLER_TOKENS.labels(model, key_name, kind).inc(tokens[model])
        if self._is_timed:
            metrics.REQUEST_SECONDS.labels(stats.model).observe(seconds)

    def _facts(self, seconds: float, error: BaseException | None) -> dict[str, Any]:
        """Return the fields of the request's log line, in order."""
        stats = self.stats
        facts: dict[str, Any] = {
            "route": self.route,
            "code": self.code,
            "ms": round(seconds * 1000, 1),
            "caller": self.caller,
        }
        if stats.instances:
            facts["instances"] = stats.instances
            facts["beams"] = stats.beams
            facts["input_tokens"] = stats.input_tokens.total() + stats.refused_tokens
            facts["output_tokens"] = stats.output_tokens.total()
        if stats.failures:
            facts["failed"] = stats.failures.total()
            facts["failed_codes"] = ",".join(stats.failures)
        if stats.truncated:
            facts["truncated"] = stats.truncated
        for step, milliseconds in stats.milliseconds().items():
            facts[f"{step}_ms"] = round(milliseconds, 1)
        if stats.model:
            facts["model"] = stats.model
        if stats.revision:
            facts["revision"] = stats.revision
        detail = stats.first_failure
        if isinstance(error, RequestError) and error.items:
            detail = error.items[0]
        return facts | _loggable_facts(detail)


def log_exception(error: BaseException, *, with_message: bool, level: int = logging.ERROR) -> None:
    """Log an exception of the request in hand, with its stack, as one record.

    Its message can quote the caller's text, so that is left out unless the operator asks for it.
    """
    request_id, text = current_request_id(), describe_exception(error).for_log(with_message)
    log.log(level, "id=%s raised %s", request_id, text, extra={"facts": {"request_id": request_id}})


def _loggable_facts(detail: Any) -> dict[str, Any]:
    """Return the field that an error's detail blames, and any size with the limit that it broke."""
    if not isinstance(detail, dict):  # a hook may give any details
        return {}
    facts: dict[str, Any] = {}
    if field := _loggable_field(detail):
        facts["field"] = field
    for name in _SIZES:
        if isinstance(detail.get(name), int | float):
            facts["limit" if name == "limit" else f"refused_{name}"] = detail[name]
    return facts


def _loggable_field(detail: dict[str, Any]) -> str:
    """Return the path of the field that an error blames, such as "parameters.top_k".

    The path stops before its first unknown key, since that key is the caller's own text. For an
    input that is too long, the field is its longest part.
    """
    part_sizes = detail.get("parts", {})
    field = detail.get("field") or max(part_sizes, key=part_sizes.get, default="")
    keys = str(field).replace("[", ".").split(".")
    return ".".join(itertools.takewhile(lambda key: key in _KNOWN_KEYS, keys))
