"""Every logits processor, by the kernels and by torch, against transformers' own."""

import math
import random

import numpy as np
import pytest
import torch
from transformers.generation import logits_process as hf

from seqserve.contract.generation import GenerateJob
from seqserve.contract.parameters import Decoding
from seqserve.stages.generate.generation_config import ModelRules, defaults
from seqserve.stages.generate.search.penalties import Penalties, sampling
from seqserve.stages.ops.choices import (
    LOGITS,
    LOGPROBS,
    RENORMALISED,
    Choices,
    Sampling,
)
from seqserve.stages.ops.kernel_ops import KernelOps
from seqserve.stages.ops.torch_ops import TorchOps

SIZE, END = 1003, 2
SOURCE = torch.tensor([[3, 4, 5, 3, 1, 4]])
BIASES, BAD = [[[3], 2.0], [[4, 3], -0.5], [[1, 1, 5], 9.0]], [[END], [7], [3, 4], [1, 5, 5]]
# A generation config, a request, and transformers' processors for them.
PROCESSORS = [
    ({}, {}, []),
    ({"sequence_bias": BIASES}, {}, [hf.SequenceBiasLogitsProcessor(BIASES)]),
    (
        {"encoder_repetition_penalty": 1.5},
        {},
        [hf.EncoderRepetitionPenaltyLogitsProcessor(1.5, SOURCE)],
    ),
    ({}, {"repetition_penalty": 1.7}, [hf.RepetitionPenaltyLogitsProcessor(1.7)]),
    *(({}, {"no_repeat_ngram_size": n}, [hf.NoRepeatNGramLogitsProcessor(n)]) for n in (1, 2, 3)),
    *(
        (
            {"encoder_no_repeat_ngram_size": n},
            {},
            [hf.EncoderNoRepeatNGramLogitsProcessor(n, SOURCE)],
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
]
PROCESSORS.append(  # these edit the same tokens, so their order matters
    (PROCESSORS[1][0] | PROCESSORS[2][0], PROCESSORS[3][1], [one[2][0] for one in PROCESSORS[1:4]])
)
FILTERS = [
    ({}, {"temperature": 0.5}, [hf.TemperatureLogitsWarper(0.5)]),
    ({}, {"top_k": 5}, [hf.TopKLogitsWarper(5)]),
    ({}, {"top_p": 0.6}, [hf.TopPLogitsWarper(0.6)]),
    ({"min_p": 0.2}, {}, [hf.MinPLogitsWarper(0.2)]),
    ({"typical_p": 0.3}, {}, [hf.TypicalLogitsWarper(0.3)]),
    ({"epsilon_cutoff": 0.02}, {}, [hf.EpsilonLogitsWarper(0.02)]),
    ({"eta_cutoff": 0.1}, {}, [hf.EtaLogitsWarper(0.1)]),
]
FILTERS.append(
    (FILTERS[4][0], {"temperature": 0.5, "top_k": 5}, [FILTERS[n][2][0] for n in (0, 1, 4)])
)


def rules_of(config):
    return ModelRules({"decoder_start_token_id": 0, "eos_token_id": END} | config, SIZE)


def by_both(kernels, logits, choices):
    return [ops.choose(ops.array(logits), choices) for ops in (KernelOps(kernels), TorchOps("cpu"))]


def logits_of(rows):
    return 3 * np.random.default_rng(0).standard_normal((rows, SIZE), dtype=np.float32)


@pytest.mark.parametrize("scale", [LOGITS, LOGPROBS, RENORMALISED])
@pytest.mark.parametrize(("config", "asked", "processors"), PROCESSORS)
def test_processors(kernels, scale, config, asked, processors):
    rng, rules, logits = random.Random(0), rules_of(config), logits_of(24)
    penalties = Penalties(
        rules, GenerateJob(SOURCE[0].tolist(), Decoding(**defaults(config) | asked))
    )
    choices, expected = Choices(), []
    choices.count = SIZE
    for row, own in enumerate(torch.tensor(logits)):
        tokens = [0, *rng.choices([1, 3, 4, 5], k=row)]
        choices.add(row, penalties.forced(tokens), penalties.edits(tokens), rules.allowed, scale)
        own = (own if scale == LOGITS else own.log_softmax(0))[None]
        own = hf.LogitsProcessorList(processors)(torch.tensor([tokens]), own)[0]
        expected.append(own.log_softmax(0) if scale == RENORMALISED else own)
    top, tokens = torch.stack(expected).sort(descending=True)
    logprobs, real = torch.tensor(logits).log_softmax(1), top.isfinite()
    for chosen in by_both(kernels, logits, choices):
        found = torch.tensor(chosen.tokens)
        np.testing.assert_allclose(chosen.scores, top, atol=1e-4)
        np.testing.assert_allclose(
            torch.stack(expected).gather(1, found)[real], top[real], atol=1e-4
        )
        np.testing.assert_allclose(
            torch.tensor(chosen.logprobs)[real], logprobs.gather(1, found)[real], atol=1e-5
        )
        assert chosen.best == logits.argmax(axis=1).tolist()
    choices.count = 3
    assert [row[0] for row in by_both(kernels, logits, choices)[0].tokens] == tokens[:, 0].tolist()


@pytest.mark.parametrize(("config", "asked", "filters"), FILTERS)
def test_samples(kernels, config, asked, filters):
    rng, logits, choices, draws = random.Random(0), logits_of(1), Choices(), 2000
    way = sampling(rules_of(config), Decoding(**{"top_k": 0} | defaults(config) | asked))
    for _ in range(draws):
        choices.add(0, sampling=way, noise=rng.getrandbits(64))
    choices.add(0, sampling=Sampling(1.0, 2, 0.9, 0.1, 0.9, 0.01, 0.01))  # no neighbour's business
    expected = hf.LogitsProcessorList(filters)(None, torch.tensor(logits)).softmax(1)[0].numpy()

    ours, torchs = by_both(kernels, logits, choices)

    assert ours.tokens == torchs.tokens
    shares = np.bincount(np.ravel(ours.tokens[:draws]), minlength=SIZE) / draws
    assert not shares[expected == 0].any()
    assert shares[expected > 0.005].all()
    np.testing.assert_allclose(shares, expected, atol=0.035)


def test_logits_that_are_not_finite_and_rows_with_no_token_left(kernels):
    logits, choices = logits_of(5), Choices()
    logits[0, 1000], logits[1, 5], logits[2], logits[3, 1:] = np.nan, np.inf, -np.inf, -np.inf
    for row in range(4):
        choices.add(row)
    for way in (Sampling(), Sampling(1.0, 3, 0.5)):
        choices.add(4, mask=np.zeros(32, np.uint32), sampling=way)
    for chosen in by_both(kernels, logits, choices):
        assert chosen.best[:4] == [-1, -1, -1, 0]
        assert chosen.scores[4:] == [[-math.inf]] * 2
