"""Turns on a server's log and its traces."""

import contextlib
import logging
from collections.abc import Iterator

from seqserve.api.telemetry import traces
from seqserve.contract.errors import LoggedStartError, StartError
from seqserve.front.log_stream import queued_log
from seqserve.settings import Settings


@contextlib.contextmanager
def telemetry(settings: Settings) -> Iterator[None]:
    """Start the traces, and keep the log in `log_format` for the length of the block."""
    logger = logging.getLogger("seqserve")
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    with queued_log(is_json=settings.log_format == "json"):
        traces.start()
        try:
            yield
        except StartError as error:
            if settings.log_format != "json":
                raise
            logger.error("seqserve: %s.", str(error).rstrip("."))
            raise LoggedStartError(str(error)) from error
