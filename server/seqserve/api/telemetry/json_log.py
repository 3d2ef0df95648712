"""Writes the server's log as one JSON object a line.

Workers and native libraries print straight to standard error. To get their output into the log too,
standard error is replaced by a pipe, and a thread logs each line that comes out of it.
"""

import atexit
import json
import logging
import os
import sys
import threading
from datetime import UTC, datetime

STDERR_FD = 2
FLUSH_SECONDS = 1  # how long the exit waits for the last lines in the pipe


class _JsonFormatter(logging.Formatter):
    """Formats a record as JSON. A request's record has `facts`, which become further keys."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {
            "time": time,
            "level": record.levelname,
            "logger": record.name,
            "message": super().format(record),
        }
        return json.dumps(fields | getattr(record, "facts", {}))


def start() -> None:
    """Switch the log to JSON, and send standard error into it. Child processes inherit that."""
    real_stderr = os.dup(STDERR_FD)
    stream = open(real_stderr, "w", closefd=False)  # noqa: SIM115  (it stays open until the exit)
    handler = logging.StreamHandler(stream)
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)

    read_end, write_end = os.pipe()
    os.dup2(write_end, STDERR_FD)
    os.close(write_end)
    reader = threading.Thread(target=_log_lines, args=(read_end,), name="stderr", daemon=True)
    reader.start()

    def restore_stderr() -> None:
        sys.stderr.flush()
        os.dup2(real_stderr, STDERR_FD)  # this closes the pipe, so that the reader can end
        reader.join(FLUSH_SECONDS)

    atexit.register(restore_stderr)


def _log_lines(fd: int) -> None:
    with open(fd, errors="replace") as lines:
        for line in lines:
            if line.strip():
                logging.getLogger("seqserve.stderr").warning("%s", line.rstrip())
