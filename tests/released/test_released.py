"""What has been released keeps working. Lines and stored files may be added here, never removed."""

import csv
import shutil

import pytest

import seqserve
from released import surface
from seqserve import Settings
from support.server import ForkedServer, flags, run_main

STORED = sorted((surface.HERE / "stored").iterdir())


def test_nothing_has_left_the_interface(server):
    recorded = surface.read_record()
    assert len(recorded) > 1000
    assert sorted(recorded - surface.lines(server) - set(surface.flags())) == []


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_stored_model_folder_and_its_index_open_whole(folder, bart):
    settings = Settings(model=folder)
    assert (settings.generator, settings.prompt) == ("google/flan-t5-small", "parse: {text}")
    assert (settings.max_request_bytes, settings.devices) == (1 << 20, ("cpu",))
    assert settings.model_fields_set >= {"overflow", "max_output_tokens", "request_timeout"}

    with ForkedServer(model=folder, generator=bart) as server:
        (prediction,) = server.predict("did Ada see são paulo, or the Big Apple?")

    assert [(e["text"], e["id"], e["title"], e["types"]) for e in prediction["entities"]] == [
        ("Ada", "p1", "Ada Lovelace", ["person", "mathematician"]),
        ("são paulo", "c1", "São Paulo", ["city"]),
        ("Big Apple", "c2", "New York", ["city"]),
    ]


@pytest.fixture(params=sorted((surface.HERE / "runs").iterdir()), ids=lambda folder: folder.name)
def stored_run(request, tmp_path):
    """A tiny model, with a calibration and the first rows of an output that a release wrote."""
    return shutil.copytree(request.param, tmp_path / "run")


def test_a_stored_calibration_opens(stored_run):
    settings = {"calibration": stored_run / "calibration.json", "choices": ["dog", "fox"]}
    with seqserve.load(stored_run / "model", threads=1, **settings) as runner:
        assert 0 < runner.predict("hello")["score"]["is_correct"] < 1


def test_a_stored_journal_resumes_and_is_kept_from_other_runs(stored_run):
    def predict(*more):
        return run_main("predict", *flags(**usual), *more, cwd=stored_run)

    usual = {"model": "model", "input": "in.csv", "output": "out.csv", "prompt": "word {text}"}
    usual |= {"num_beams": 2, "temperature": 1, "overflow": "truncate"}
    begun = (stored_run / "out.csv").read_bytes()
    assert "did not finish" in predict().stderr
    assert "another setting" in predict("--resume", "--max_beams=3").stderr
    assert "another set of parameters" in predict("--resume", "--top_k=3").stderr
    assert "Going on after 3 rows" in predict("--resume").stderr

    assert (stored_run / "out.csv").read_bytes().startswith(begun)
    with (stored_run / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["id"] for row in rows] == [str(number) for number in range(120)]
    assert all(row["finish_reason"] and row["error"] == "" and None not in row for row in rows)
    assert "Going on after 120 rows" in predict("--resume").stderr
