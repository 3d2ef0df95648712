"""Lets the commands of one test file share their loaded models."""

import asyncio
import contextlib
from unittest import mock

import pytest
import uvloop

from seqserve.front.service import Service
from support.server import run_main


@pytest.fixture(scope="module")
def run_warm():
    """Return a `run_main` that loads a model only once for each set of settings.

    The commands run on one event loop, which stands still between them, and a command's Service
    stays open for the next. A file among the settings needs an absolute path, and must not change.
    """
    services = {}
    open_services = contextlib.AsyncExitStack()

    @contextlib.asynccontextmanager
    async def shared_service(settings):
        key = repr(settings)
        if key not in services:
            services[key] = await open_services.enter_async_context(Service(settings))
        yield services[key]

    def run_command(*arguments, **options):
        with (
            mock.patch("seqserve.front.service.Service", shared_service),
            mock.patch("uvloop.run", loop.run),
        ):
            return run_main(*arguments, **options)

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as loop:
        yield run_command
        loop.run(open_services.aclose())
