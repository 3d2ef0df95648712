"""`check.py` runs this folder on a GPU at real sizes. `make test` runs it on a CPU, tiny."""

import os

import pytest

from support import models


@pytest.fixture(scope="session")
def device():
    return os.environ.get("CHECK_DEVICE", "cpu")


@pytest.fixture(scope="session")
def folders(device, tmp_path_factory, bart, t5, tagger):
    if device == "cpu":
        return {"bart": bart, "t5": t5, "tagger": tagger}
    new_folder = tmp_path_factory.mktemp
    return {
        "bart": models.bart(new_folder("bart-base"), models.BASE_BART, 50265, init_std=0.05),
        "t5": models.t5(new_folder("flan-t5-small"), models.SMALL_T5, 32128),
        "tagger": models.tagger(new_folder("bert-base"), models.BASE_BERT),
    }
