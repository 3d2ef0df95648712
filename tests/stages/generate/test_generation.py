"""The same tokens as plain transformers, alone and in mixed batches."""

import math
from collections import Counter

import pytest
import torch

from seqserve.contract.errors import StartError
from seqserve.stages import download
from support import engines, models

TEXTS = [
    "translate English to German: find me a movie with chris pratt",
    "hello",
    "what is the capital of france ?",
    "summarize: " + "the quick brown fox jumps over the lazy dog . " * 16,
]
WAYS = [
    {"num_beams": 1},
    {"num_beams": 1, "repetition_penalty": 1.7, "min_new_tokens": 6},
    {"num_beams": 1, "no_repeat_ngram_size": 2},
    {"num_beams": 3},
    {"num_beams": 4, "num_return_sequences": 3, "length_penalty": 2.0},
    {"num_beams": 2, "no_repeat_ngram_size": 2, "repetition_penalty": 1.3, "length_penalty": 0.0},
]


def check_parity(folder, ways=WAYS, **config):
    model, tokenizer = models.load(folder)
    stage = engines.stage(folder, **config)
    jobs = [
        (tokenizer(text)["input_ids"], stage.info.defaults | way | {"max_new_tokens": 9 + n})
        for n, text in enumerate(TEXTS)
        for way in ways
    ]
    expected = [models.generated(model, ids, **decoding) for ids, decoding in jobs]
    assert len({str(outputs) for outputs in expected}) > 2, "this model would prove nothing"
    engine = stage.start("cpu", lambda: None)
    assert [engines.tokens(engine, [job])[0] for job in jobs] == expected
    assert engines.tokens(engine, jobs) == expected
    assert engines.tokens(engine, jobs, arrivals=range(len(jobs))) == expected


@pytest.fixture(scope="module")
def first_t5(tmp_path_factory):
    return models.t5(tmp_path_factory.mktemp("t5"), gated=False)


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"drafts": False},
        {"int8_drafts": False},
        {"kernels": "off"},
        {"kernels": "portable"},
        {"max_batch_tokens": 20},
        {"max_batch_tokens": 50},
        {"engine": "transformers"},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["bart", "t5", "first_t5"])
def test_t5_and_bart(request, name, config):
    check_parity(request.getfixturevalue(name), **config)


def test_flan_t5_small():
    check_parity(download.fetch("google/flan-t5-small"), WAYS[::3])


@pytest.mark.parametrize(
    "generation",
    [
        {"forced_bos_token_id": 0, "early_stopping": True, "no_repeat_ngram_size": 3},
        {"early_stopping": "never", "forced_eos_token_id": None},
        {"suppress_tokens": list(range(5, 200)), "bad_words_ids": [[300]], "pad_token_id": None},
    ],
)
def test_a_generation_config_of_its_own(tmp_path, generation):
    check_parity(models.bart(tmp_path, num_beams=2, **generation), WAYS[::3])


@pytest.mark.parametrize(
    ("kind", "changes", "engine"),
    [
        ("marian", {"activation_function": "swish", "scale_embedding": True}, "native"),
        ("marian", {"share_encoder_decoder_embeddings": False, "decoder_vocab_size": 99}, "native"),
        ("pegasus", {"activation_function": "relu"}, "native"),
        ("mbart", {"scale_embedding": True}, "native"),
        ("m2m_100", {}, "native"),
        ("blenderbot-small", {}, "transformers"),
    ],
)
def test_barts_kin(tmp_path, kind, changes, engine):
    folder = models.like_bart(tmp_path, kind, models.bart_tokenizer(), **changes)
    assert engines.stage(folder).info.engine == engine
    check_parity(folder, WAYS[::3])


@pytest.mark.parametrize("kind", ["mt5", "umt5"])
def test_t5s_kin(tmp_path, kind):
    folder = models.t5(tmp_path, kind=kind)
    assert engines.stage(folder).info.engine == "native"
    check_parity(folder, WAYS[::3])


def test_a_model_with_no_start_token_is_refused(tmp_path):
    with pytest.raises(StartError, match="decoder_start_token_id"):
        engines.stage(models.t5(tmp_path, decoder_start_token_id=None, bos_token_id=None))


def test_samples_follow_the_models_distribution(t5):
    model, tokenizer = models.load(t5)
    ids = tokenizer("hello")["input_ids"]
    with torch.no_grad():
        logits = model(torch.tensor([ids]), decoder_input_ids=torch.tensor([[0]])).logits[0, 0]
    top = logits.topk(4)
    way = {"do_sample": True, "temperature": 1.5, "top_k": 4, "max_new_tokens": 1}
    jobs = [(ids, way | {"seed": seed, "num_return_sequences": 16}) for seed in range(125)]

    outputs = [out for result in engines.results(engines.start(t5), jobs) for out in result]

    drawn = Counter(output.tokens[0] for output in outputs)
    assert set(drawn) == set(top.indices.tolist())
    for token, share in zip(top.indices.tolist(), (top.values / 1.5).softmax(0), strict=True):
        assert drawn[token] / len(outputs) == pytest.approx(float(share), abs=0.04)
    logprob = logits.log_softmax(0)[outputs[0].tokens[0]]
    assert math.isclose(outputs[0].logprob, logprob, abs_tol=1e-4)


def test_a_batch_is_bounded_by_tokens(bart):
    engine = engines.start(bart, max_batch_tokens=600)
    step, sizes = engine.step, []

    def counted():
        outputs = step()
        sizes.append(len(engine.batch))
        return outputs

    engine.step = counted
    engines.tokens(engine, [([0, *[9] * 200, 2], {"max_new_tokens": 4})] * 6)
    assert max(sizes) == 2
