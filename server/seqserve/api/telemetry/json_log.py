"""The server's log as a JSON object a line, with whatever its workers and libraries print."""

import atexit
import json
import logging
import os
import sys
import threading
from datetime import UTC, datetime


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname, "logger": record.name}
        return json.dumps(line | {"message": super().format(record)} | getattr(record, "facts", {}))


def start() -> None:
    """From now on, standard error is a pipe that leads to the log. Children inherit it."""
    real, (read, write) = os.dup(2), os.pipe()
    handler = logging.StreamHandler(open(real, "w", closefd=False))  # noqa: SIM115, for good
    handler.setFormatter(_Formatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    os.dup2(write, 2)
    os.close(write)

    def pass_on() -> None:
        with open(read, errors="replace") as lines:
            for line in filter(str.strip, lines):
                logging.getLogger("seqserve.stderr").warning("%s", line.rstrip())

    def finish() -> None:
        sys.stderr.flush()
        os.dup2(real, 2)
        thread.join(1)

    thread = threading.Thread(target=pass_on, name="stderr", daemon=True)
    thread.start()
    atexit.register(finish)
