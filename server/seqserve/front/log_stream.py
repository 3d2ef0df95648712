"""The server's log, which never makes the server wait, as text or as one JSON object a line.

Lines wait in a queue of bounded size, and a thread writes them. If the collector stops reading, or
the disk is full, lines are dropped and counted. Workers and native libraries print straight to
standard error, so that is replaced by a pipe, from which another thread fills the same queue.
"""

import contextlib
import json
import logging
import os
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime

from seqserve.front import metrics
from seqserve.settings.server import TEXT_LOG_FORMAT

STDERR_FD = 2
MAX_QUEUED_BYTES = 1 << 20
MAX_LINE_BYTES = 64 << 10  # a longer line from the pipe is logged in pieces
FLUSH_SECONDS = 1  # how long the exit waits for the last lines
# A warning may be the process's last words, so it waits this long to be written, unless the
# writer is known to be stuck.
WARNING_FLUSH_SECONDS = 0.05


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


class _QueuedHandler(logging.Handler):
    """Writes lines to a descriptor from a thread of its own."""

    def __init__(self, descriptor: int, formatter: logging.Formatter) -> None:
        super().__init__()
        self.setFormatter(formatter)
        self._descriptor = descriptor
        self._lines: deque[bytes] = deque()
        self._queued_bytes = 0  # with those that are being written
        self._unreported_drops = 0
        self._written_at = time.monotonic()  # when a write last ended, or the queue was empty
        self._is_closed = False
        self._changed = threading.Condition()
        threading.Thread(target=self._write_lines, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.put(self._encode(record))
        except Exception:  # a library's record whose arguments do not fit its message
            self._drop(1)
        if record.levelno >= logging.WARNING:
            self.drain(WARNING_FLUSH_SECONDS)

    def put(self, line: bytes) -> None:
        """Queue a line, or drop it if the queue is full."""
        with self._changed:
            if self._queued_bytes + len(line) > MAX_QUEUED_BYTES:
                self._drop(1)
                return
            if not self._queued_bytes:
                self._written_at = time.monotonic()
            self._lines.append(line)
            self._queued_bytes += len(line)
            self._changed.notify_all()

    def drain(self, seconds: float) -> bool:
        """Wait until the queue is empty, or `seconds` since the last write. Return if it is."""
        with self._changed:
            left = self._written_at + seconds - time.monotonic()
            return self._changed.wait_for(lambda: not self._queued_bytes, max(0, left))

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        super().close()

    def _encode(self, record: logging.LogRecord) -> bytes:
        return f"{self.format(record)}\n".encode(errors="backslashreplace")

    def _drop(self, lines: int) -> None:
        with self._changed:
            self._unreported_drops += lines
        metrics.LOG_LINES_DROPPED.inc(lines)

    def _write_lines(self) -> None:
        is_mid_line = False  # a failed write has left part of a line
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines or self._is_closed)
                if not self._lines:
                    os.close(self._descriptor)
                    return
                data = b"".join(self._lines)
                self._lines.clear()
                drops = self._unreported_drops
            lead = b"\n" if is_mid_line else b""
            whole = lead + data + (self._drop_report(drops) if drops else b"")
            written = self._write(whole)
            if written:
                is_mid_line = whole[written - 1 : written] != b"\n"
            with self._changed:
                if written == len(whole):
                    self._unreported_drops -= drops
                else:
                    self._drop(data.count(b"\n", max(0, written - len(lead))))
                self._queued_bytes -= len(data)
                self._written_at = time.monotonic()
                self._changed.notify_all()

    def _drop_report(self, drops: int) -> bytes:
        message = f"{drops} line(s) were dropped, since the log could not take them."
        fields = {"name": __name__, "levelname": "WARNING", "msg": message}
        return self._encode(logging.makeLogRecord(fields))

    def _write(self, data: bytes) -> int:
        """Return how many bytes could be written."""
        written = 0
        with contextlib.suppress(OSError):
            while written < len(data):
                try:
                    written += os.write(self._descriptor, data[written:])
                except BlockingIOError:  # whoever shares the pipe has made it non-blocking
                    select.select([], [self._descriptor], [])
        return written


@contextlib.contextmanager
def queued_log(is_json: bool) -> Iterator[None]:
    """Send the log and standard error through the queue in the block, and so children's too.

    In text, a program's own handlers are kept, and what they write to standard error is queued too.
    """
    root, ours = logging.getLogger(), logging.getLogger("seqserve")
    if any(isinstance(handler, _QueuedHandler) for handler in root.handlers):  # by an outer block
        yield
        return
    real_stderr = os.dup(STDERR_FD)
    formatter = _JsonFormatter() if is_json else logging.Formatter(TEXT_LOG_FORMAT)
    handler = _QueuedHandler(os.dup(real_stderr), formatter)
    handlers_before = root.handlers, ours.handlers
    if is_json or any(existing.name == "seqserve" for existing in root.handlers):
        root.handlers = [handler]
    elif not ours.hasHandlers():
        ours.handlers = [handler]

    read_end, write_end = os.pipe()
    os.dup2(write_end, STDERR_FD)
    os.close(write_end)
    reader = threading.Thread(
        target=_forward_lines, args=(read_end, handler, is_json), name="stderr", daemon=True
    )
    reader.start()
    try:
        yield
    finally:
        sys.stderr.flush()
        os.dup2(real_stderr, STDERR_FD)  # this closes the pipe, so that the reader can end
        os.close(real_stderr)
        reader.join(FLUSH_SECONDS)
        if not handler.drain(FLUSH_SECONDS):  # or the exit's own message would wait for ever
            os.dup2(os.open(os.devnull, os.O_WRONLY), STDERR_FD)
        handler.close()
        root.handlers, ours.handlers = handlers_before


def _forward_lines(descriptor: int, handler: _QueuedHandler, is_json: bool) -> None:
    with open(descriptor, "rb") as pipe:
        while line := pipe.readline(MAX_LINE_BYTES):
            if not is_json:
                handler.put(line)
            elif text := line.decode(errors="replace").rstrip():
                logging.getLogger("seqserve.stderr").warning("%s", text)
