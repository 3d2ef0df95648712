"""LoRA adapters, against PEFT."""

import json
import shutil
from dataclasses import replace

import peft
import pytest
from huggingface_hub import InferenceClient

from seqserve.contract.messages import Done, Run
from support import engines, models
from support.adapters import adapter
from support.server import Server, flags, run

TEXTS = ["find me a movie with chris pratt", "hello", "the quick brown fox jumps . " * 25]
KINDS = {
    "usual": {},
    "wide": {
        "target_modules": "all-linear",
        "use_rslora": True,
        "r": 3,
        "alpha_pattern": {"o": 9, "fc1": 2},
    },
}


def by_peft(base, folder, ids, **parameters):
    model = models.load(base)[0]
    model = peft.PeftModel.from_pretrained(model, folder).base_model.model if folder else model
    return models.generated(model.eval(), ids, **parameters)


@pytest.fixture(scope="module", params=["bart", "t5"])
def adapted(request, tmp_path_factory):
    base, folder = request.getfixturevalue(request.param), tmp_path_factory.mktemp("adapters")
    adapters = {name: adapter(base, folder / name, **config) for name, config in KINDS.items()}
    inputs = models.load(base)[1](TEXTS)["input_ids"]
    cases = [(name, ids, beams) for ids in inputs for name in (None, *KINDS) for beams in (1, 3)]
    expected = [by_peft(base, adapters.get(n), ids, num_beams=beams) for n, ids, beams in cases]
    assert len({str(expected[n]) for n in (0, 2, 4)}) == 3, "these adapters would prove nothing"
    return base, adapters, cases, expected


def together(engine, cases):
    for job, (name, ids, beams) in enumerate(cases):
        payload = engines.payload(ids, {"num_beams": beams, "max_new_tokens": 16})
        engine.add(Run(job, replace(payload, adapter=name)))
    found = {}
    while len(found) < len(cases):
        for done in engine.step():
            assert isinstance(done, Done)
            found[done.job] = [output.tokens for output in done.result]
            engine.remove(done.job)
    return [found[job] for job in range(len(cases))]


@pytest.mark.parametrize("config", [{}, {"kernels": "off"}, {"engine": "transformers"}], ids=str)
def test_alone_mixed_and_merged(adapted, config):
    base, adapters, cases, expected = adapted
    engine = engines.start(base, adapters=adapters, **config)
    assert together(engine, cases) == expected
    assert [together(engine, [case])[0] for case in cases] == expected
    merged = engines.start(base, merged=adapters["wide"], **config)
    own = [n for n, case in enumerate(cases) if case[0] == "wide"]
    assert together(merged, [(None, *cases[n][1:]) for n in own]) == [expected[n] for n in own]


def test_served_by_name_and_as_the_model(t5, tmp_path):
    folder, tokenizer = adapter(t5, tmp_path / "legal"), models.load(t5)[1]
    (tokens,) = by_peft(t5, folder, tokenizer("hello")["input_ids"])
    right = tokenizer.decode(tokens, skip_special_tokens=True)
    (tmp_path / "seqserve.toml").write_text(
        f'version = 1\ngenerator = "{t5}"\n[adapters]\nlegal = "legal"\n'
    )
    with Server(model=tmp_path) as server:
        plain, legal = server.predict("hello", {"text": "hello", "adapter": "legal"})
        assert plain["answer"] != legal["answer"] == right
        assert server.answer("hello", adapter="legal") == right
        assert InferenceClient(server.url).text_generation("hello", adapter_id="legal") == right
        assert server.status()["adapters"] == ["legal"]
    assert run("predict", "hello", "--model", folder).stdout == f"{right}\n"


def test_refusals_name_the_adapter_and_the_cause(t5, bart, tmp_path):
    twin = models.t5(tmp_path / "twin", kind="umt5")
    unplaced = adapter(bart, tmp_path / "bart")
    config = tmp_path / "bart/adapter_config.json"
    config.write_text(
        json.dumps(json.loads(config.read_text()) | {"base_model_name_or_path": "/gone"})
    )
    empty = shutil.copytree(
        unplaced, tmp_path / "empty", ignore=shutil.ignore_patterns("*.safetensors")
    )
    causes = {
        adapter(t5, tmp_path / "dora", use_dora=True): "use_dora",
        adapter(t5, tmp_path / "head", target_modules=["lm_head"]): "lm_head",
        adapter(twin, tmp_path / "other", target_modules=["q"]): "another base",
        unplaced: "another base",
        str(empty): "no adapter_model",
    }
    for folder, cause in causes.items():
        done = run("predict", "hello", *flags(model=t5, adapters=json.dumps({"legal": folder})))
        assert done.returncode == 1
        assert "The adapter legal " in done.stderr.splitlines()[-1]
        assert cause in done.stderr.splitlines()[-1]


def test_on_a_group_of_devices(adapted):
    base, adapters, _, _ = adapted
    instances = [{"text": TEXTS[0], "adapter": name} for name in (None, *adapters)]
    found = []
    for devices in ("cpu", "cpu+cpu"):
        with Server(model=base, adapters=json.dumps(adapters), devices=devices) as server:
            found.append([one["answer"] for one in server.predict(*instances)])
    assert found[0] == found[1]
