"""A model's revision changes with whatever changes its answers, and with nothing else."""

import asyncio
import shutil

from seqserve import Settings
from seqserve.front.models.pools import PoolSpec
from seqserve.front.models.revision import served_revision
from seqserve.front.models.stage_specs import stage_specs
from support.adapters import adapter


def revision(**values):
    settings = Settings(**values)
    stages = asyncio.run(stage_specs(settings))
    return served_revision(settings, [PoolSpec(stage, settings) for stage in stages])


def test_every_change_of_an_answer_has_a_revision_of_its_own(
    bart, t5, tagger, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    table, terms, module = (tmp_path / name for name in ("table.csv", "terms.tsv", "shop.py"))
    first, second = (adapter(bart, tmp_path / str(rank), r=rank) for rank in (2, 4))
    edited = shutil.copytree(bart, tmp_path / "edited")
    (edited / "generation_config.json").write_text('{"num_beams": 3}')
    changes = [
        {},
        {"model": t5},
        {"model": edited},
        {"model": first},
        {"prompt": "summarize: {text}"},
        {"num_beams": 4},
        {"dtype": "int8"},
        {"choices": ["a", "b"]},
        {"max_output_tokens": 9},
        {"adapters": {"a": first}},
        {"adapters": {"a": first}, "adapter": "a"},
        {"adapters": {"a": second}, "adapter": "a"},
        {"annotator": "ner", "annotator_model": tagger},
    ]
    revisions = [revision(**{"model": bart} | change) for change in changes]
    for word in ("lisbon", "paris"):
        table.write_text(f"id,title\n1,{word}\n")
        terms.write_text(f"{word}\tStadt\n")
        module.write_text(f"raise SystemExit('{word}')")
        revisions += [
            revision(model=bart, annotator="catalog", catalog=table),
            revision(generator="none", model=bart, annotator="catalog", catalog=table),
            revision(model=bart, glossaries={"a": str(terms)}),
            revision(model=bart, annotator="shop:Annotator"),
            revision(model=bart, predictor_class="shop:Predictor", num_beams=2),
        ]
    assert len(set(revisions)) == len(revisions)


def test_replicas_agree_wherever_they_run(bart, tmp_path):
    copy = shutil.copytree(bart, tmp_path / "copy")
    (copy / "eval_results.json").write_text("{}")
    host = {"threads": 2, "model_name": "other", "max_queue": 9, "max_connections": 9}
    assert revision(model=copy, request_timeout=5, **host) == revision(model=bart)


def test_the_header_the_log_the_status_and_the_metrics_agree(server):
    served = server.post("hello").headers["x-model-revision"]
    assert server.status()["revision"] == served != server.status()["weights"]
    assert server.metric("model_info", model="model", revision=served) == 1
    server.logged(f"code=ok .* revision={served}")
    assert 0 < server.metric("confidence_sum") <= server.metric("confidence_count")
