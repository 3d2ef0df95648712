"""A real Chromium. A test fails if its page logs an error, or asks another origin for anything."""

import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from support.server import PATIENCE, Server

NAMES = ("chromium", "chromium-browser", "google-chrome")
expect.set_options(timeout=PATIENCE * 500)


@pytest.fixture(scope="module")  # it holds an event loop, which other modules' tests cannot have
def browser():
    if not (path := next(filter(None, map(shutil.which, NAMES)), None)):
        pytest.skip("the playground's tests need chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def serve():
    """Starts a server that outlasts the test's pages, which keep calling it."""
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(Server(**settings))


@pytest.fixture
def visit(browser, serve):
    """With `fails`, the browser's own line for a refused or lost request is expected."""
    errors, contexts = [], []

    def open_page(url, path="/playground", fails=False, **options):
        def hear(message):
            if not (fails and message.text.startswith("Failed to load resource")):
                errors.append(message.text)

        permissions = ["clipboard-read", "clipboard-write"]
        contexts.append(browser.new_context(permissions=permissions, **options))
        page = contexts[-1].new_page()
        page.on("console", hear)
        page.on("pageerror", errors.append)
        page.on("request", lambda asked: asked.url.startswith(url) or errors.append(asked.url))
        page.goto(url + path)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []
