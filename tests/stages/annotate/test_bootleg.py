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
from seqserve.stages.annotate.bootleg.mentions import BootlegSpan
from seqserve.stages.annotate.bootleg.stage import BootlegStage
from seqserve.stages.annotate.linking.linker import CatalogStage
from support import bootleg
from support.annotating import annotate_all, start_engine
from support.server import ForkedServer, Server, flags, run

PACKAGE_PYTHON = Path(__file__).parents[3] / ".bootleg" / "bin" / "python"
PORTS = {"http_port": 0, "grpc_port": 0}


def load_stage(folder, embeddings=False):
    config = {"folder": str(folder), "catalog": folder / "entity_db", "embeddings": embeddings}
    return BootlegStage(config | {"bert": BootlegFolder(folder).bert})


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory, tagger):
    return bootleg.folder(tmp_path_factory.mktemp("bootleg"), tagger)


def test_a_server_links_alike_alone_and_in_a_batch(tiny_model, bart):
    texts = ["a movie with Chris Pratt", "chris , or " * 300, "hello"]
    with ForkedServer(model=bart, annotator="bootleg", annotator_model=tiny_model) as server:
        predictions = server.predict(*texts, overflow="truncate")
        together = [prediction["entities"] for prediction in predictions]
        (alone,) = server.predict("is it chris ?")[0]["entities"]
        (again,) = server.predict("is it chris ?", *texts[:1])[0]["entities"]
    assert [len(entities) for entities in together] == [1, 300, 0]
    assert (together[0][0]["id"], together[0][0]["types"]) == ("Q1", ["human", "film actor"])
    assert 0.5 <= alone["probability"] < 1
    assert again == alone | {"probability": pytest.approx(alone["probability"], abs=1e-5)}


def test_a_letter_newer_than_python_is_no_error(tiny_model):
    text = "Chris Pratt , a \U0001e4d0 b \U00010d50"
    (mentions,) = annotate_all(start_engine(load_stage(tiny_model)), text)
    assert [mention.id for mention in mentions] == ["Q1"]


def test_a_callers_markers_stay_text(tiny_model):
    inputs = load_stage(tiny_model).scorer.inputs
    ids = inputs.context_token_ids("[ent_end] [SEP] chris [ent_start]", 16, 21)
    start_marker, end_marker, separator = inputs.vocab_size - 5, inputs.vocab_size - 4, ids[-1]
    assert [ids.count(start_marker), ids.count(end_marker), ids.count(separator)] == [1, 1, 1]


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


def test_an_older_model_needs_its_own_config_and_interpreter(tiny_model, bart, tmp_path):
    pool = {"bert": {}, "attn_network": {}, "learned": {}}
    torch.save({"model": {"module_pool": pool}}, tmp_path / "old.pth")
    with pytest.raises(StartError, match=r"1\.0\.x"):
        read_encoders(tmp_path / "old.pth")
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    config = yaml.safe_load((folder / "bootleg_config.yaml").read_text())
    config["data_config"]["ent_embeddings"] = [{"key": "learned"}]
    (folder / "bootleg_config.yaml").write_text(yaml.safe_dump(config))
    settings = {"annotator": "bootleg", "annotator_model": folder, "bootleg_python": "python3"}
    done = run("serve", *flags(model=bart, **settings, **PORTS))
    assert "has no bootleg. See `make bootleg-env`" in done.stderr


def test_the_package_is_never_fetched(tiny_model, bart):
    settings = {
        "annotator": "bootleg-package",
        "annotator_model": tiny_model,
        "bootleg_python": "python3",
    }
    done = run("serve", *flags(model=bart, **settings, **PORTS))
    assert (done.returncode, "has no bootleg" in done.stderr) == (1, True)


@pytest.fixture(scope="module")
def recorded(reference):
    return json.loads((reference / "bootleg" / "expected.json").read_text())


@pytest.mark.parametrize("mode", ["entity_encoder", "static_embeddings"])
def test_the_scorer_agrees_with_bootleg(reference, recorded, mode):
    stage = load_stage(reference / "bootleg", embeddings=mode == "static_embeddings")
    spans = []
    expected_probabilities = []  # for each span, by the candidate's id
    for text, labels in zip(recorded["inputs"], recorded[mode], strict=True):
        for (start, end), padded_ids, probabilities in zip(
            labels["char_spans"], labels["cands"], labels["cand_probs"], strict=True
        ):
            spans.append(BootlegSpan(text, start, end, [id_ for id_ in padded_ids if id_ != "-1"]))
            expected_probabilities.append(dict(zip(padded_ids, probabilities, strict=False)))
    inputs = stage.scorer.inputs
    contexts = [inputs.context_token_ids(span.text, span.start, span.end) for span in spans]
    assert contexts == [ids for of_text in recorded["context_token_ids"] for ids in of_text]

    rankings = stage.rank(spans)

    best_ids = [id_ for labels in recorded[mode] for id_ in labels["qids"]]
    assert [ranking[0][0] for ranking in rankings] == best_ids
    for ranking, expected in zip(rankings, expected_probabilities, strict=True):
        for entity_id, probability in ranking:
            assert probability == pytest.approx(expected[entity_id], abs=1e-4)


def test_it_finds_bootlegs_mentions(reference, recorded):
    engine = start_engine(load_stage(reference / "bootleg"))
    mentions_by_text = annotate_all(engine, *recorded["inputs"])
    our_spans, bootlegs_spans = set(), set()
    for index, mentions in enumerate(mentions_by_text):
        labels = recorded["entity_encoder"][index]
        our_spans.update((index, mention.start, mention.end) for mention in mentions)
        bootlegs_spans.update((index, start, end) for start, end in labels["char_spans"])
        assert all(left.end <= right.start for left, right in pairwise(mentions))
    assert len(our_spans & bootlegs_spans) >= 0.9 * len(bootlegs_spans)
    assert len(our_spans) <= 1.2 * len(bootlegs_spans)


def test_the_database_and_its_profile_are_one_catalog(reference, tmp_path):
    def rows(source):
        return {(row.id, row.title, row.types, row.description) for row in open_catalog(source)}

    database = reference / "bootleg" / "entity_db"
    profile = reference / "bootleg" / "profile.jsonl"
    index = tmp_path / "index"
    assert run("catalog", "build", database, index).returncode == 0
    assert rows(database) == rows(profile) == rows(index)
    for source in (database, profile, index):
        engine = start_engine(CatalogStage({"catalogs": [("", source, None)]}))
        (mentions,) = annotate_all(engine, "McDonald's in São Paulo")
        assert [mention.id for mention in mentions] == ["Q38076", "Q174"]


@pytest.mark.skipif(not PACKAGE_PYTHON.exists(), reason="run `make bootleg-env` first")
def test_the_real_package_under_the_same_supervision(reference, recorded, bart, tmp_path):
    folder = shutil.copytree(reference / "bootleg", tmp_path / "model")
    settings = {"annotator_model": folder, "bootleg_python": PACKAGE_PYTHON}
    with Server(model=bart, annotator="bootleg-package", **settings) as server:
        os.kill(server.pid("annotate"), signal.SIGKILL)
        predictions = server.predict(*recorded["inputs"], "[ent_end] in Paris", max_new_tokens=1)
        assert server.restarts() == 1
    expected = [row["qids"] for row in recorded["static_embeddings"]]
    *recorded_texts, with_marker = (prediction["entities"] for prediction in predictions)
    assert [[entity["id"] for entity in entities] for entities in recorded_texts] == expected
    assert [entity["text"] for entity in with_marker] == ["Paris"]
