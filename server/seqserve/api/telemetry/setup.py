"""Turns on a server's log and its traces."""

import logging

from seqserve.api.telemetry import json_log, traces
from seqserve.settings import Settings
from seqserve.settings.server import TEXT_LOG_FORMAT


def start_telemetry(settings: Settings) -> None:
    """Start the traces, and the log in `log_format`. A program's own handler of text is kept."""
    logger = logging.getLogger("seqserve")
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    if settings.log_format == "json":
        json_log.start()
    elif not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter(TEXT_LOG_FORMAT))
        logger.addHandler(handler)
    traces.start()
