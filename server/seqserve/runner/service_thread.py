"""Runs a Service on an event loop in a thread of its own.

Synchronous code can then call the service, whether or not its own thread has a running loop, as a
notebook's has.
"""

import asyncio
import atexit
import contextlib
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

import uvloop

from seqserve.contract.errors import SeqserveError, StartError
from seqserve.front.service import Service

T = TypeVar("T")


class ServiceThread:
    """Keeps a service running until `close`, or until the process exits.

    The constructor returns once the model is loaded, and raises StartError if it cannot be.
    """

    def __init__(self, service: Service) -> None:
        self._service = service
        self._owner_pid = os.getpid()
        self._loop = uvloop.new_event_loop()
        self._started: Future[None] = Future()
        self._serving = self._loop.create_task(self._serve())
        self._submitted: set[Future[Any]] = set()
        # Workers end with the thread that started them, so this one lasts as long as they should.
        self._thread = threading.Thread(target=self._run_loop, name="seqserve", daemon=True)
        self._thread.start()
        atexit.register(self.close)
        try:
            self._started.result()
        except BaseException:
            self.close()
            raise

    def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the service's loop and return its result. Ctrl-C cancels it."""
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        """Start a coroutine on the service's loop. `close` cancels it if it is still running."""
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        self._submitted.add(future)
        future.add_done_callback(self._submitted.discard)
        return future

    def check_open(self) -> None:
        """Raise SeqserveError if the thread has ended, or if this process is a fork."""
        if os.getpid() != self._owner_pid:
            raise SeqserveError(
                "This runner belongs to the process that loaded it, and cannot be used after a "
                "fork. Call seqserve.load in this process.",
                "not_ready",
            )
        if not self._thread.is_alive():
            raise self.closed_error()

    def closed_error(self) -> SeqserveError:
        """Return the error for a call that finds the service stopped, with the reason if any."""
        if failure := self._service.failure:
            return SeqserveError(f"This runner has stopped. {failure}", "not_ready")
        return SeqserveError("This runner is closed. Load another.", "not_ready")

    def close(self) -> None:
        """Stop the service and wait for its workers to end. A second call does nothing."""
        atexit.unregister(self.close)
        if os.getpid() != self._owner_pid:
            return  # In a fork, the workers are the parent's.
        for future in list(self._submitted):
            future.cancel()
        with contextlib.suppress(RuntimeError):  # The loop has already closed.
            self._loop.call_soon_threadsafe(self._serving.cancel)
        self._thread.join()

    async def _serve(self) -> None:
        async with self._service:
            first_model = self._service.models.first
            if first_model.error:
                raise StartError(f"{first_model.name}: {first_model.error}")
            self._started.set_result(None)
            await asyncio.Future()  # Wait until `close` cancels this task.

    def _run_loop(self) -> None:
        try:
            self._loop.run_until_complete(self._serving)
        except BaseException as error:
            if not self._started.done():
                self._started.set_exception(error)
        finally:
            self._loop.close()
