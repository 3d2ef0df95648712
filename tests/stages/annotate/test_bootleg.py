"""Bootleg: a model made here, and the recorded outputs of the real package."""

import json
import os
import pickle
import shutil
import signal
from itertools import pairwise
from pathlib import Path

import pytest
import torch
import yaml

from seqserve.catalog.sources import open_catalog
from seqserve.contract.errors import StartError
from seqserve.formats.bootleg_folder import BootlegFolder
from seqserve.stages.annotate.bootleg.checkpoint import read_encoders
from seqserve.stages.annotate.bootleg.stage import BootlegStage
from seqserve.stages.annotate.linking.linker import CatalogStage
from support import bootleg
from support.annotating import mentions
from support.server import Server, flags, run

PACKAGE_PYTHON = Path(__file__).parents[3] / ".bootleg" / "bin" / "python"
PORTS = {"http_port": 0, "grpc_port": 0}


def stage(folder, embeddings=False):
    config = {"folder": str(folder), "catalog": folder / "entity_db", "embeddings": embeddings}
    return BootlegStage(config | {"bert": BootlegFolder(folder).bert})


@pytest.fixture(scope="module")
def own(tmp_path_factory, tagger):
    return bootleg.folder(tmp_path_factory.mktemp("bootleg"), tagger)


def test_a_server_links_alike_alone_and_in_a_batch(own, bart):
    texts = ["a movie with Chris Pratt", "chris , or " * 300, "hello"]
    with Server(model=bart, annotator="bootleg", annotator_model=own) as server:
        together = [p["entities"] for p in server.predict(*texts, overflow="truncate")]
        (alone,) = server.predict("is it chris ?")[0]["entities"]
        (again,) = server.predict("is it chris ?", *texts[:1])[0]["entities"]
    assert [len(entities) for entities in together] == [1, 300, 0]
    assert (together[0][0]["id"], together[0][0]["types"]) == ("Q1", ["human", "film actor"])
    assert 0.5 <= alone["probability"] < 1
    assert again == alone | {"probability": pytest.approx(alone["probability"], abs=1e-5)}


def test_a_callers_markers_stay_text(own):
    inputs = stage(own).scorer.inputs
    ids = inputs.context("[ent_end] [SEP] chris [ent_start]", 16, 21)
    assert [ids.count(inputs.vocabulary - n) for n in (5, 4)] == [1, 1]
    assert ids.count(ids[-1]) == 1


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": Trap()}, tmp_path / "zipped.pth")
    (tmp_path / "plain.pth").write_bytes(pickle.dumps(Trap()))
    for name in ("zipped.pth", "plain.pth"):
        with pytest.raises(StartError, match="refused"):
            read_encoders(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_an_older_model_needs_its_own_config_and_interpreter(own, bart, tmp_path):
    pool = {"bert": {}, "attn_network": {}, "learned": {}}
    torch.save({"model": {"module_pool": pool}}, tmp_path / "old.pth")
    with pytest.raises(StartError, match=r"1\.0\.x"):
        read_encoders(tmp_path / "old.pth")
    folder = shutil.copytree(own, tmp_path / "model")
    config = yaml.safe_load((folder / "bootleg_config.yaml").read_text())
    config["data_config"]["ent_embeddings"] = [{"key": "learned"}]
    (folder / "bootleg_config.yaml").write_text(yaml.safe_dump(config))
    settings = {"annotator": "bootleg", "annotator_model": folder, "bootleg_python": "python3"}
    assert (
        "has no bootleg. See `make bootleg-env`"
        in run("serve", *flags(model=bart, **settings, **PORTS)).stderr
    )


def test_the_package_is_never_fetched(own, bart):
    settings = {"annotator": "bootleg-package", "annotator_model": own, "bootleg_python": "python3"}
    done = run("serve", *flags(model=bart, **settings, **PORTS))
    assert (done.returncode, "has no bootleg" in done.stderr) == (1, True)


@pytest.fixture(scope="module")
def recorded(reference):
    return json.loads((reference / "bootleg" / "expected.json").read_text())


@pytest.mark.parametrize("mode", ["entity_encoder", "static_embeddings"])
def test_the_scorer_agrees_with_bootleg(reference, recorded, mode):
    ours = stage(reference / "bootleg", embeddings=mode == "static_embeddings")
    rows = list(zip(recorded["inputs"], recorded[mode], strict=True))
    spans = [(text, *span) for text, theirs in rows for span in theirs["char_spans"]]
    ids, candidates, shares = (
        [item for _, theirs in rows for item in theirs[key]]
        for key in ("qids", "cands", "cand_probs")
    )
    contexts = [context for text in recorded["context_token_ids"] for context in text]
    assert [ours.scorer.inputs.context(*span) for span in spans] == contexts

    ranked = ours.rank(spans, [[id_ for id_ in row if id_ != "-1"] for row in candidates])

    assert [readings[0].id for readings in ranked] == ids
    for readings, row, expected in zip(ranked, candidates, shares, strict=True):
        for reading in readings:
            assert reading.probability == pytest.approx(expected[row.index(reading.id)], abs=1e-4)


def test_it_finds_bootlegs_mentions(reference, recorded):
    texts = recorded["inputs"]
    found = mentions(stage(reference / "bootleg").start("cpu", lambda: None), *texts)
    ours = {(n, m.start, m.end) for n, own in enumerate(found) for m in own}
    theirs = {
        (n, *s) for n, row in enumerate(recorded["entity_encoder"]) for s in row["char_spans"]
    }
    assert len(ours & theirs) >= 0.9 * len(theirs)
    assert len(ours) <= 1.2 * len(theirs)
    assert all(a.end <= b.start for own in found for a, b in pairwise(own))


def test_the_database_and_its_profile_are_one_catalog(reference, tmp_path):
    folder = reference / "bootleg"
    assert run("catalog", "build", folder / "entity_db", tmp_path / "index").returncode == 0
    sources = (folder / "entity_db", folder / "profile.jsonl", tmp_path / "index")
    described = [
        {(e.id, e.title, e.types, e.description) for e in open_catalog(s)} for s in sources
    ]
    assert described[0] == described[1] == described[2]
    for source in sources:
        engine = CatalogStage({"catalogs": [("", source, None)]}).start("cpu", lambda: None)
        assert [m.id for m in mentions(engine, "McDonald's in São Paulo")[0]] == ["Q38076", "Q174"]


@pytest.mark.skipif(not PACKAGE_PYTHON.exists(), reason="run `make bootleg-env` first")
def test_the_real_package_under_the_same_supervision(reference, recorded, bart, tmp_path):
    folder = shutil.copytree(reference / "bootleg", tmp_path / "model")
    settings = {"annotator_model": folder, "bootleg_python": PACKAGE_PYTHON}
    with Server(model=bart, annotator="bootleg-package", **settings) as server:
        os.kill(server.pid("annotate"), signal.SIGKILL)
        predictions = server.predict(*recorded["inputs"], "[ent_end] in Paris", max_new_tokens=1)
        assert server.restarts() == 1
    expected = [row["qids"] for row in recorded["static_embeddings"]]
    assert [[e["id"] for e in p["entities"]] for p in predictions[:-1]] == expected
    assert [e["text"] for e in predictions[-1]["entities"]] == ["Paris"]
