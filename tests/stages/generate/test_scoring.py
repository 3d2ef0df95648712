"""The scoring of given answers, against transformers' teacher-forced log probabilities."""

import json
import random
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from seqserve.stages import download
from support import engines, models

IGNORED = -100  # transformers' label for padding


class Case(NamedTuple):
    ids: list[int]
    answers: list  # sorted, and each a sequence of ids
    num_outputs: int


@torch.no_grad()
def teacher_forced(model, ids, answers, prefix=()):
    """Return transformers' log probability of each answer."""
    end_token = model.generation_config.eos_token_id
    targets = [torch.tensor([*prefix, *answer, end_token]) for answer in answers]
    labels = pad_sequence(targets, batch_first=True, padding_value=IGNORED)  # [answers, longest]
    encoded = model.get_encoder()(torch.tensor([ids]))[0].expand(len(answers), -1, -1)
    logits = model(encoder_outputs=(encoded,), labels=labels).logits
    logprobs = logits.log_softmax(-1).gather(2, labels.clamp(min=0)[..., None])[..., 0]
    return logprobs.masked_fill(labels == IGNORED, 0).double().sum(1)


def score(engine, cases, prefix=()):
    """Return each case's outputs. The cases share their batch with a job that generates."""
    payloads = [engines.payload(cases[0].ids, {"max_new_tokens": 5, "num_beams": 2})]
    for case in cases:
        payload = engines.payload(case.ids, {"num_return_sequences": case.num_outputs})
        payloads.append(replace(payload, answers=json.dumps(case.answers), prefix=prefix))
    return engines.run_payloads(engine, payloads)[1:]


def check(outputs, expected_logprobs, num_outputs):
    best = expected_logprobs.topk(min(num_outputs, len(expected_logprobs)))
    shares = expected_logprobs.softmax(0)[best.indices].tolist()
    assert [output.answer for output in outputs] == best.indices.tolist()
    assert [output.logprob for output in outputs] == pytest.approx(best.values.tolist(), abs=1e-3)
    assert [output.probability for output in outputs] == pytest.approx(shares, abs=1e-4)


@cache
def random_cases(folder, prefix):
    """Return trees of answers in several shapes, and the expected log probabilities for each."""
    rng = random.Random(0)
    model, tokenizer = models.load(folder)

    def tree(count, alphabet, shortest, longest):
        tokens = range(4, 4 + alphabet)
        return {tuple(rng.choices(tokens, k=rng.randint(shortest, longest))) for _ in range(count)}

    tree_by_text = {
        "hello": tree(count=40, alphabet=3, shortest=0, longest=6),
        "find me a movie": tree(count=60, alphabet=50, shortest=3, longest=3),
        "the lazy dog " * 50: tree(count=1, alphabet=50, shortest=300, longest=300),
        "who": tree(count=3, alphabet=9, shortest=1, longest=9),
        "nina simone": {(5, token) for token in range(4, model.config.vocab_size)},
    }
    cases = [
        Case(tokenizer(text)["input_ids"], sorted(answers), num_outputs=1 + 3 * index)
        for index, (text, answers) in enumerate(tree_by_text.items())
    ]
    return cases, [teacher_forced(model, case.ids, case.answers, prefix) for case in cases]


@pytest.mark.parametrize(
    "config",
    [{}, {"kernels": "off"}, {"engine": "transformers"}, {"max_batch_tokens": 40}],
    ids=str,
)
@pytest.mark.parametrize("name", ["bart", "t5"])
def test_random_trees(request, name, config):
    folder = request.getfixturevalue(name)
    prefix = (0,) if name == "bart" else ()
    cases, expected = random_cases(folder, prefix)

    results = score(engines.start(folder, **config), cases, prefix)

    for case, outputs, expected_logprobs in zip(cases, results, expected, strict=True):
        check(outputs, expected_logprobs, case.num_outputs)


def test_banking_labels_with_flan_t5(reference):
    folder = download.fetch("google/flan-t5-small")
    model, tokenizer = models.load(folder)
    labels = json.loads((reference / "banking77/categories.json").read_text())
    answers = sorted(tokenizer(labels, add_special_tokens=False)["input_ids"])
    ids = tokenizer("What is this about? I am still waiting on my card.")["input_ids"]
    expected_logprobs = teacher_forced(model, ids, answers)
    cases = [Case(ids, answers, num_outputs=1), Case(ids, answers, num_outputs=5)]

    results = score(engines.start(folder), cases)

    for case, outputs in zip(cases, results, strict=True):
        check(outputs, expected_logprobs, case.num_outputs)
