"""What every protocol does around a request: its id, caller, log line, metrics and errors."""

import asyncio
import logging
import time
import traceback
from types import TracebackType
from typing import Self

from seqserve.front import metrics
from seqserve.request.caller import begin_call
from seqserve.request.errors import InternalError, RequestError
from seqserve.request.notes import begin_notes
from seqserve.request.request_id import begin_request

REVISION_HEADER = "x-model-revision"
log = logging.getLogger("seqserve.request")


class Exchange:
    """Only a RequestError or a cancellation leaves this context."""

    def __init__(
        self,
        route: str,
        offered_id: str | None,
        caller: str,
        counted: bool = True,
        key_name: str | None = None,
    ) -> None:
        self.request_id = begin_request(offered_id)
        self.caller = begin_call(key_name or caller, bool(key_name))
        self._key_name = key_name
        self.notes = begin_notes()
        self.route = route
        self.code = "ok"
        self._counted = counted  # probes and scrapes are not
        self._began = time.perf_counter()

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
            seconds = time.perf_counter() - self._began
            metrics.REQUESTS.labels(self.code).inc()
            if self._key_name:
                metrics.CALLER_REQUESTS.labels(self._key_name, self.code).inc()
            metrics.REQUEST_SECONDS.observe(seconds)
            log.info(
                "id=%s route=%s code=%s ms=%.1f caller=%s",
                self.request_id,
                self.route,
                self.code,
                seconds * 1000,
                self.caller,
            )
        if isinstance(error, Exception) and not isinstance(error, RequestError):
            raise InternalError(
                "The server failed. Its log has the cause, under this request_id."
            ) from None
