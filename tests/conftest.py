"""Imports are late, because `make gpu-check` loads this file with only torch and transformers."""

import os
import signal
from collections import Counter
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
# For servers and workers, which import the annotators and stages in `support`.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (str(TESTS), os.environ.get("PYTHONPATH"))))
os.environ["OMP_NUM_THREADS"] = "1"
for name in [name for name in os.environ if name.startswith("SEQSERVE_")]:
    del os.environ[name]
# A shell starts a background job with SIGINT ignored, and the commands under test would inherit it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """A file of few tests is mostly one of slow ones. Run last, it would leave a core idle."""
    counts = Counter(item.path for item in items)
    items.sort(key=lambda item: (counts[item.path], item.path))


def pytest_configure(config):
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


@pytest.fixture(scope="session", autouse=True)
def _own_state_dir(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def bart(tmp_path_factory):
    from support import models

    return models.bart(tmp_path_factory.mktemp("bart"))


@pytest.fixture(scope="session")
def t5(tmp_path_factory):
    from support import models

    return models.t5(tmp_path_factory.mktemp("t5"))


@pytest.fixture(scope="session")
def copier(tmp_path_factory):
    from support import translators

    return translators.copier(tmp_path_factory.mktemp("copier"))


@pytest.fixture(scope="session")
def tagger(tmp_path_factory):
    from support import models

    return models.tagger(tmp_path_factory.mktemp("tagger"))


@pytest.fixture(scope="session")
def server(bart, tagger):
    """Shared, so tests leave its workers alone."""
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
