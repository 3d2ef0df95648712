"""Every logits processor, by the kernels and by torch, against transformers' own."""

import math
import random

import numpy as np
import pytest
import torch
from transformers.generation import logits_process as hf

from seqserve.contract.generation import GenerateJob
from seqserve.contract.parameters import Decoding
from seqserve.stages.generate.generation_config import ModelRules, decoding_defaults
from seqserve.stages.generate.search.logits_processors import LogitsProcessors, sampling_params
from seqserve.stages.ops.kernel_ops import KernelOps
from seqserve.stages.ops.sampler import LOGITS, LOGPROBS, RENORMALISED, SamplerInput, SamplingParams
from seqserve.stages.ops.torch_ops import TorchOps

VOCABULARY, END = 1003, 2
INPUT_IDS = torch.tensor([[3, 4, 5, 3, 1, 4]])
BIASES, BAD = [[[3], 2.0], [[4, 3], -0.5], [[1, 1, 5], 9.0]], [[END], [7], [3, 4], [1, 5, 5]]
# Each case is a generation config, a request's parameters, and transformers' processors for them.
PROCESSORS = [
    ({}, {}, []),
    ({"sequence_bias": BIASES}, {}, [hf.SequenceBiasLogitsProcessor(BIASES)]),
    (
        {"encoder_repetition_penalty": 1.5},
        {},
        [hf.EncoderRepetitionPenaltyLogitsProcessor(1.5, INPUT_IDS)],
    ),
    ({}, {"repetition_penalty": 1.7}, [hf.RepetitionPenaltyLogitsProcessor(1.7)]),
    *(({}, {"no_repeat_ngram_size": n}, [hf.NoRepeatNGramLogitsProcessor(n)]) for n in (1, 2, 3)),
    *(
        (
            {"encoder_no_repeat_ngram_size": n},
            {},
            [hf.EncoderNoRepeatNGramLogitsProcessor(n, INPUT_IDS)],
        )
        for n in (1, 3)
    ),
    ({"bad_words_ids": BAD}, {}, [hf.NoBadWordsLogitsProcessor(BAD, END)]),
    ({}, {"min_new_tokens": 5}, [hf.MinNewTokensLengthLogitsProcessor(1, 5, END)]),
    ({"forced_bos_token_id": 9}, {}, [hf.ForcedBOSTokenLogitsProcessor(9)]),
    (
        {"forced_eos_token_id": END},
        {"max_new_tokens": 6},
        [hf.ForcedEOSTokenLogitsProcessor(7, END)],
    ),
    (
        {"exponential_decay_length_penalty": (4, 1.2)},
        {},
        [hf.ExponentialDecayLengthPenalty((4, 1.2), END, 1)],
    ),
    (
        {"suppress_tokens": [*range(30, 99), 1002]},
        {},
        [hf.SuppressTokensLogitsProcessor([*range(30, 99), 1002])],
    ),
    ({"begin_suppress_tokens": [4, 8]}, {}, [hf.SuppressTokensAtBeginLogitsProcessor([4, 8], 1)]),
    (  # these edit the same tokens, so their order matters
        {"sequence_bias": BIASES, "encoder_repetition_penalty": 1.5},
        {"repetition_penalty": 1.7},
        [
            hf.SequenceBiasLogitsProcessor(BIASES),
            hf.EncoderRepetitionPenaltyLogitsProcessor(1.5, INPUT_IDS),
            hf.RepetitionPenaltyLogitsProcessor(1.7),
        ],
    ),
]
FILTERS = [
    ({}, {"temperature": 0.5}, [hf.TemperatureLogitsWarper(0.5)]),
    ({}, {"top_k": 5}, [hf.TopKLogitsWarper(5)]),
    ({}, {"top_p": 0.6}, [hf.TopPLogitsWarper(0.6)]),
    ({"min_p": 0.2}, {}, [hf.MinPLogitsWarper(0.2)]),
    ({"typical_p": 0.3}, {}, [hf.TypicalLogitsWarper(0.3)]),
    ({"epsilon_cutoff": 0.02}, {}, [hf.EpsilonLogitsWarper(0.02)]),
    ({"eta_cutoff": 0.1}, {}, [hf.EtaLogitsWarper(0.1)]),
    (
        {"typical_p": 0.3},
        {"temperature": 0.5, "top_k": 5},
        [hf.TemperatureLogitsWarper(0.5), hf.TopKLogitsWarper(5), hf.TypicalLogitsWarper(0.3)],
    ),
]


def rules_of(config):
    return ModelRules({"decoder_start_token_id": 0, "eos_token_id": END} | config, VOCABULARY)


def sample_by_kernels_and_torch(kernels, logits, sampler_input):
    all_ops = (KernelOps(kernels), TorchOps("cpu"))
    return [ops.sample(ops.array(logits), sampler_input) for ops in all_ops]


def random_logits(rows):
    return 3 * np.random.default_rng(0).standard_normal((rows, VOCABULARY), dtype=np.float32)


@pytest.mark.parametrize("score_kind", [LOGITS, LOGPROBS, RENORMALISED])
@pytest.mark.parametrize(("config", "parameters", "hf_processors"), PROCESSORS)
def test_processors(kernels, score_kind, config, parameters, hf_processors):
    rng, rules, logits = random.Random(0), rules_of(config), random_logits(24)
    decoding = Decoding(**decoding_defaults(config) | parameters)
    processors = LogitsProcessors(rules, GenerateJob(INPUT_IDS[0].tolist(), decoding))
    sampler_input, expected_rows = SamplerInput(top_count=VOCABULARY), []
    for row, row_logits in enumerate(torch.tensor(logits)):
        tokens = [0, *rng.choices([1, 3, 4, 5], k=row)]
        forced_token, edits = processors.forced_token(tokens), processors.edits(tokens)
        sampler_input.add(row, forced_token, edits, rules.allowed_mask, score_kind)
        scores = row_logits if score_kind == LOGITS else row_logits.log_softmax(0)
        scores = hf.LogitsProcessorList(hf_processors)(torch.tensor([tokens]), scores[None])[0]
        expected_rows.append(scores.log_softmax(0) if score_kind == RENORMALISED else scores)
    expected = torch.stack(expected_rows)  # [rows, vocabulary]
    ranked_scores, ranked_tokens = expected.sort(descending=True)
    is_allowed = ranked_scores.isfinite()
    logprobs = torch.tensor(logits).log_softmax(1)

    for sampled in sample_by_kernels_and_torch(kernels, logits, sampler_input):
        tokens = torch.tensor(sampled.tokens)
        np.testing.assert_allclose(sampled.scores, ranked_scores, atol=1e-4)
        np.testing.assert_allclose(
            expected.gather(1, tokens)[is_allowed], ranked_scores[is_allowed], atol=1e-4
        )
        np.testing.assert_allclose(
            torch.tensor(sampled.logprobs)[is_allowed],
            logprobs.gather(1, tokens)[is_allowed],
            atol=1e-5,
        )
        assert sampled.argmax == logits.argmax(axis=1).tolist()

    sampler_input.top_count = 3
    sampled = KernelOps(kernels).sample(logits, sampler_input)
    assert [tokens[0] for tokens in sampled.tokens] == ranked_tokens[:, 0].tolist()


@pytest.mark.parametrize(("config", "parameters", "hf_filters"), FILTERS)
def test_samples(all_kernels, config, parameters, hf_filters):
    rng, logits, draws = random.Random(0), random_logits(1), 2000
    decoding = Decoding(**{"top_k": 0} | decoding_defaults(config) | parameters)
    sampling = sampling_params(rules_of(config), decoding)
    sampler_input = SamplerInput()
    for _ in range(draws):
        sampler_input.add(0, sampling=sampling, noise=rng.getrandbits(64))
    # One more choice has every filter, which must not affect the others.
    sampler_input.add(0, sampling=SamplingParams(1.0, 2, 0.9, 0.1, 0.9, 0.01, 0.01))
    expected = hf.LogitsProcessorList(hf_filters)(None, torch.tensor(logits)).softmax(1)[0].numpy()

    tokens = TorchOps("cpu").sample(torch.tensor(logits), sampler_input).tokens

    for kernels in all_kernels:
        assert KernelOps(kernels).sample(logits, sampler_input).tokens == tokens, kernels.name
    shares = np.bincount(np.ravel(tokens[:draws]), minlength=VOCABULARY) / draws
    assert not shares[expected == 0].any()
    assert shares[expected > 0.005].all()
    np.testing.assert_allclose(shares, expected, atol=0.035)


def test_logits_that_are_not_finite_and_rows_with_no_token_left(kernels):
    logits, sampler_input = random_logits(5), SamplerInput()
    logits[0, 1000] = np.nan
    logits[1, 5] = np.inf
    logits[2] = -np.inf
    logits[3, 1:] = -np.inf
    for row in range(4):
        sampler_input.add(row)
    for sampling in (SamplingParams(), SamplingParams(1.0, top_k=3, top_p=0.5)):
        sampler_input.add(4, mask=np.zeros(32, np.uint32), sampling=sampling)
    for sampled in sample_by_kernels_and_torch(kernels, logits, sampler_input):
        assert sampled.argmax[:4] == [-1, -1, -1, 0]
        assert sampled.scores[4:] == [[-math.inf]] * 2
