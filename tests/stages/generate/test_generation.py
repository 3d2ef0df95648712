"""The engines give the same tokens as plain transformers, alone and in mixed batches."""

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
DECODINGS = [
    {"num_beams": 1},
    {"num_beams": 1, "repetition_penalty": 1.7, "min_new_tokens": 6},
    {"num_beams": 1, "no_repeat_ngram_size": 2},
    {"num_beams": 3},
    {"num_beams": 4, "num_return_sequences": 3, "length_penalty": 2.0},
    {"num_beams": 2, "no_repeat_ngram_size": 2, "repetition_penalty": 1.3, "length_penalty": 0.0},
]
GREEDY_AND_BEAMS = [{"num_beams": 1}, {"num_beams": 3}]

_references = {}  # transformers' answers, which all configs of an engine are compared with


def reference_answers(folder, decodings, defaults):
    """Return a job for each text and decoding, and the tokens that transformers gives for each."""
    key = repr((folder, decodings, defaults))
    if key not in _references:
        model, tokenizer = models.load(folder)
        jobs = [
            (tokenizer(text)["input_ids"], defaults | decoding | {"max_new_tokens": 9 + index})
            for index, text in enumerate(TEXTS)
            for decoding in decodings
        ]
        expected = [models.generated(model, ids, **decoding) for ids, decoding in jobs]
        assert len({str(outputs) for outputs in expected}) > 2, "this model would prove nothing"
        _references[key] = jobs, expected
    return _references[key]


def check_parity(folder, decodings, **config):
    """Compare with transformers, and return the name of the engine that ran."""
    stage = engines.stage(folder, **config)
    jobs, expected = reference_answers(folder, decodings, stage.info.defaults)
    engine = stage.start("cpu", lambda: None)
    assert [engines.tokens(engine, [job])[0] for job in jobs] == expected
    assert engines.tokens(engine, jobs) == expected
    assert engines.tokens(engine, jobs, arrivals=range(len(jobs))) == expected
    return stage.info.engine


@pytest.fixture(scope="module")
def ungated_t5(tmp_path_factory):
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
@pytest.mark.parametrize("name", ["bart", "t5", "ungated_t5"])
def test_t5_and_bart(request, name, config):
    check_parity(request.getfixturevalue(name), DECODINGS, **config)


def test_flan_t5_small():
    check_parity(download.fetch("google/flan-t5-small"), GREEDY_AND_BEAMS)


@pytest.mark.parametrize(
    "generation",
    [
        {"forced_bos_token_id": 0, "early_stopping": True, "no_repeat_ngram_size": 3},
        {"early_stopping": "never", "forced_eos_token_id": None},
        {"suppress_tokens": list(range(5, 200)), "bad_words_ids": [[300]], "pad_token_id": None},
    ],
)
def test_a_generation_config_of_its_own(tmp_path, generation):
    check_parity(models.bart(tmp_path, num_beams=2, **generation), GREEDY_AND_BEAMS)


@pytest.mark.parametrize(
    ("model_type", "changes", "engine"),
    [
        ("marian", {"activation_function": "swish", "scale_embedding": True}, "native"),
        ("marian", {"share_encoder_decoder_embeddings": False, "decoder_vocab_size": 99}, "native"),
        ("pegasus", {"activation_function": "relu"}, "native"),
        ("mbart", {"scale_embedding": True}, "native"),
        ("m2m_100", {}, "native"),
        ("blenderbot-small", {}, "transformers"),
    ],
)
def test_models_like_bart(tmp_path, model_type, changes, engine):
    folder = models.like_bart(tmp_path, model_type, models.bart_tokenizer(), **changes)
    assert check_parity(folder, GREEDY_AND_BEAMS) == engine


@pytest.mark.parametrize("model_type", ["mt5", "umt5"])
def test_models_like_t5(tmp_path, model_type):
    assert check_parity(models.t5(tmp_path, kind=model_type), GREEDY_AND_BEAMS) == "native"


def test_a_model_with_no_start_token_is_refused(tmp_path):
    with pytest.raises(StartError, match="decoder_start_token_id"):
        engines.stage(models.t5(tmp_path, decoder_start_token_id=None, bos_token_id=None))


def test_samples_follow_the_models_distribution(t5):
    model, tokenizer = models.load(t5)
    ids = tokenizer("hello")["input_ids"]
    with torch.no_grad():
        logits = model(torch.tensor([ids]), decoder_input_ids=torch.tensor([[0]])).logits[0, 0]
    top = logits.topk(4)
    sampling = {"do_sample": True, "temperature": 1.5, "top_k": 4, "max_new_tokens": 1}
    jobs = [(ids, sampling | {"seed": seed, "num_return_sequences": 16}) for seed in range(125)]

    results = engines.results(engines.start(t5), jobs)

    outputs = [output for result in results for output in result]
    counts = Counter(output.tokens[0] for output in outputs)
    assert set(counts) == set(top.indices.tolist())
    for token, share in zip(top.indices.tolist(), (top.values / 1.5).softmax(0), strict=True):
        assert counts[token] / len(outputs) == pytest.approx(float(share), abs=0.04)
    logprob = logits.log_softmax(0)[outputs[0].tokens[0]]
    assert math.isclose(outputs[0].logprob, logprob, abs_tol=1e-4)


def test_a_batch_is_bounded_by_tokens(bart):
    engine = engines.start(bart, max_batch_tokens=600)
    real_step, batch_sizes = engine.step, []

    def step_and_count():
        messages = real_step()
        batch_sizes.append(len(engine.batch))
        return messages

    engine.step = step_and_count
    engines.tokens(engine, [([0, *[9] * 200, 2], {"max_new_tokens": 4})] * 6)
    assert max(batch_sizes) == 2
