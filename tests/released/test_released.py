"""What has been released keeps working. Lines and stored files may be added here, never removed."""

import pytest

from released import surface
from seqserve import Settings
from support.server import Server

STORED = sorted((surface.HERE / "stored").iterdir())


def test_nothing_has_left_the_interface(server):
    recorded = set(surface.RECORD.read_text().splitlines())
    assert len(recorded) > 1000
    assert sorted(recorded - surface.lines(server)) == []


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_stored_model_folder_and_its_index_open_whole(folder, bart):
    settings = Settings(model=folder)
    assert (settings.generator, settings.prompt) == ("google/flan-t5-small", "parse: {text}")
    assert (settings.max_request_bytes, settings.devices) == (1 << 20, ("cpu",))
    assert settings.model_fields_set >= {"overflow", "max_output_tokens", "request_timeout"}

    with Server(model=folder, generator=bart) as server:
        (prediction,) = server.predict("did Ada see são paulo, or the Big Apple?")

    assert [(e["text"], e["id"], e["title"], e["types"]) for e in prediction["entities"]] == [
        ("Ada", "p1", "Ada Lovelace", ["person", "mathematician"]),
        ("são paulo", "c1", "São Paulo", ["city"]),
        ("Big Apple", "c2", "New York", ["city"]),
    ]
