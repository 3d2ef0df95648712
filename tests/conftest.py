"""Imports are late, because `make gpu-check` loads this file with only torch and transformers."""

import contextlib
import gc
import os
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest

from support import run_folder

TESTS = Path(__file__).parent
SLOWEST_FILES = {
    TESTS / "batch/test_ray.py",
    TESTS / "playground/test_page.py",
    TESTS / "stages/annotate/test_linking.py",
    TESTS / "test_examples.py",
}

# For servers and workers, which import the annotators and stages in `support`.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (str(TESTS), os.environ.get("PYTHONPATH"))))
os.environ["OMP_NUM_THREADS"] = "1"
# The tests start Python hundreds of times, and each should find its modules compiled.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
for name in [name for name in os.environ if name.startswith("SEQSERVE_")]:
    del os.environ[name]
# Many tests compare a text's answers, and mean each to be computed. The docs' examples and the
# cache's own tests run with the default.
os.environ["SEQSERVE_ANSWER_CACHE"] = "0"
# A shell starts a background job with SIGINT ignored, and the commands under test would inherit it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """Start with the slow files, since one that ran last would leave a core idle.

    After those that are known to be slow come the files of few tests, which mostly are.
    """
    counts = Counter(item.path for item in items)
    items.sort(key=lambda item: (item.path not in SLOWEST_FILES, counts[item.path], item.path))


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # xdist's workers inherit what this sets up
        _set_up_run(config)
    if config.pluginmanager.hasplugin("hypothesispytest"):
        from hypothesis import HealthCheck, settings

        settings.register_profile(
            "seeded",
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=[HealthCheck.too_slow],
        )
        settings.load_profile("seeded")


def _set_up_run(config):
    """Give the run a folder with a cache in it, so that no test passes on old notes."""
    stack = contextlib.ExitStack()
    config.add_cleanup(stack.close)
    folder = stack.enter_context(run_folder.created())
    stack.callback(_stop_shared_server, folder)
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("HF_HOME", str(user_cache / "huggingface"))  # downloads are kept
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")


def _stop_shared_server(folder):
    if (folder / "shared_server").exists():
        from support import shared_server

        shared_server.stop()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector off the millions of objects that the tests' imports make."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def _own_state_dir(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def bart():
    from support import models

    return run_folder.built_once(models.bart)


@pytest.fixture(scope="session")
def t5():
    from support import models

    return run_folder.built_once(models.t5)


@pytest.fixture(scope="session")
def copier():
    from support import translators

    return run_folder.built_once(translators.copier)


@pytest.fixture(scope="session")
def tagger():
    from support import models

    return run_folder.built_once(models.tagger)


@pytest.fixture(scope="session")
def server(bart, tagger):
    """One for each xdist worker, since tests read its queue and its counters. They kill nothing."""
    from support.server import Server

    with Server(model=bart, annotator="ner", annotator_model=tagger) as running:
        yield running
        assert running.restarts() == 0
        assert running.metric("requests_total", code="internal_error") == 0


@pytest.fixture(scope="session")
def reference():
    folder = os.environ.get("REFERENCE_DATA")
    if not folder:
        pytest.skip("REFERENCE_DATA does not name a folder of outside data")
    return Path(folder)
