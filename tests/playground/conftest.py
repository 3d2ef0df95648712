"""Real browsers. A test fails if its page logs an error, or asks another origin for anything."""

import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from support.server import PATIENCE, ForkedServer

NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
expect.set_options(timeout=PATIENCE * 500)


@pytest.fixture(scope="module")  # it holds an event loop, which other modules' tests cannot have
def driver():
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="module")
def browser(driver):
    if not (path := next(filter(None, map(shutil.which, NAMES)), None)):
        pytest.skip("the playground's tests need chromium on PATH")
    return driver.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def any_browser(request, driver):
    if request.param == "chromium":
        return request.getfixturevalue("browser")
    if not (path := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("this needs firefox on PATH")
    return driver.firefox.launch(channel="moz-firefox", executable_path=path)  # by WebDriver BiDi


@pytest.fixture
def serve():
    """Starts a server that outlasts the test's pages, which keep calling it."""
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(ForkedServer(**settings))


@pytest.fixture
def visit(browser, serve):
    """With `fails`, the browser's own line for a refused or lost request is expected."""
    errors, contexts = [], []

    def open_page(url, path="/playground", fails=False, browser=browser, **options):
        def hear(message):
            if not (fails and message.text.startswith("Failed to load resource")):
                errors.append(message.text)

        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("console", hear)
        page.on("pageerror", lambda one: errors.append(one))
        page.on("request", lambda asked: url in asked.url or errors.append(asked.url))
        page.goto(url + path)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []
