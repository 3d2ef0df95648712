"""LoRA adapters, against PEFT."""

import json
import shutil
from dataclasses import replace
from typing import NamedTuple

import peft
import pytest
from huggingface_hub import InferenceClient

from support import engines, models
from support.adapters import adapter
from support.server import ForkedServer, flags, run_main

TEXTS = ["find me a movie with chris pratt", "hello", "the quick brown fox jumps . " * 25]
LORA_OPTIONS = {
    "usual": {},
    "wide": {
        "target_modules": "all-linear",
        "use_rslora": True,
        "r": 3,
        "alpha_pattern": {"o": 9, "fc1": 2},
    },
}


class Case(NamedTuple):
    adapter: str | None
    ids: list[int]
    num_beams: int


def peft_model(base, adapter_folder):
    model, _ = models.load(base)
    if adapter_folder:
        model = peft.PeftModel.from_pretrained(model, adapter_folder).base_model.model
    return model.eval()


@pytest.fixture(scope="module", params=["bart", "t5"])
def adapted(request, tmp_path_factory):
    """A base model, its adapters' folders by name, some cases, and PEFT's tokens for each case."""
    base, folder = request.getfixturevalue(request.param), tmp_path_factory.mktemp("adapters")
    adapters = {
        name: adapter(base, folder / name, **options) for name, options in LORA_OPTIONS.items()
    }
    references = {name: peft_model(base, adapters.get(name)) for name in (None, *adapters)}
    _, tokenizer = models.load(base)
    cases = [
        Case(name, ids, num_beams)
        for ids in tokenizer(TEXTS)["input_ids"]
        for name in references
        for num_beams in (1, 3)
    ]
    expected = [
        models.generated(references[case.adapter], case.ids, num_beams=case.num_beams)
        for case in cases
    ]
    first_greedy_answers = expected[0:6:2]
    assert len(set(map(str, first_greedy_answers))) == 3, "these adapters would prove nothing"
    return base, adapters, cases, expected


def tokens_in_one_batch(engine, cases):
    payloads = []
    for case in cases:
        payload = engines.payload(case.ids, {"num_beams": case.num_beams, "max_new_tokens": 16})
        payloads.append(replace(payload, adapter=case.adapter))
    results = engines.run_payloads(engine, payloads)
    return [[output.tokens for output in outputs] for outputs in results]


@pytest.mark.parametrize("config", [{}, {"kernels": "off"}, {"engine": "transformers"}], ids=str)
def test_alone_mixed_and_merged(adapted, config):
    base, adapters, cases, expected = adapted
    engine = engines.start(base, adapters=adapters, **config)
    assert tokens_in_one_batch(engine, cases) == expected
    assert [tokens_in_one_batch(engine, [case])[0] for case in cases] == expected

    merged = engines.start(base, merged=adapters["wide"], **config)
    wide = [index for index, case in enumerate(cases) if case.adapter == "wide"]
    unnamed_cases = [cases[index]._replace(adapter=None) for index in wide]
    assert tokens_in_one_batch(merged, unnamed_cases) == [expected[index] for index in wide]


def test_served_by_name_and_as_the_model(t5, tmp_path):
    folder = adapter(t5, tmp_path / "legal")
    _, tokenizer = models.load(t5)
    (tokens,) = models.generated(peft_model(t5, folder), tokenizer("hello")["input_ids"])
    expected = tokenizer.decode(tokens, skip_special_tokens=True)
    (tmp_path / "seqserve.toml").write_text(
        f'version = 1\ngenerator = "{t5}"\n[adapters]\nlegal = "legal"\n'
    )
    with ForkedServer(model=tmp_path) as server:
        plain, legal = server.predict("hello", {"text": "hello", "adapter": "legal"})
        assert plain["answer"] != legal["answer"] == expected
        assert server.answer("hello", adapter="legal") == expected
        assert InferenceClient(server.url).text_generation("hello", adapter_id="legal") == expected
        assert server.status()["adapters"] == ["legal"]
    assert run_main("predict", "hello", "--model", folder).stdout == f"{expected}\n"


def test_refusals_name_the_adapter_and_the_cause(t5, bart, tmp_path):
    umt5 = models.t5(tmp_path / "twin", kind="umt5")
    without_base = adapter(bart, tmp_path / "bart")
    config_file = tmp_path / "bart/adapter_config.json"
    config = json.loads(config_file.read_text())
    config_file.write_text(json.dumps(config | {"base_model_name_or_path": "/gone"}))
    without_weights = shutil.copytree(
        without_base, tmp_path / "empty", ignore=shutil.ignore_patterns("*.safetensors")
    )
    causes = {
        adapter(t5, tmp_path / "dora", use_dora=True): "use_dora",
        adapter(t5, tmp_path / "head", target_modules=["lm_head"]): "lm_head",
        adapter(umt5, tmp_path / "other", target_modules=["q"]): "another base",
        without_base: "another base",
        str(without_weights): "no adapter_model",
    }
    for folder, cause in causes.items():
        adapters = json.dumps({"legal": folder})
        process = run_main("predict", "hello", *flags(model=t5, adapters=adapters))
        last_line = process.stderr.splitlines()[-1]
        assert process.returncode == 1
        assert "The adapter legal " in last_line
        assert cause in last_line


def test_on_a_group_of_devices(adapted):
    base, adapters, _, _ = adapted
    _, tokenizer = models.load(base)
    names = (None, *adapters)
    cases = [Case(name, tokenizer(TEXTS[0])["input_ids"], num_beams=1) for name in names]
    on_one_device = tokens_in_one_batch(engines.start(base, adapters=adapters), cases)
    expected = [tokenizer.decode(tokens, skip_special_tokens=True) for (tokens,) in on_one_device]

    with ForkedServer(model=base, adapters=json.dumps(adapters), devices="cpu+cpu") as server:
        predictions = server.predict(*({"text": TEXTS[0], "adapter": name} for name in names))

    assert [prediction["answer"] for prediction in predictions] == expected
