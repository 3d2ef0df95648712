"""Given answers, against transformers' teacher-forced log probabilities."""

import json
import random
from dataclasses import replace

import pytest
import torch

from seqserve.contract.messages import Done, Run
from seqserve.stages import download
from support import engines, models


def teacher_forced(model, ids, answers, opening=()):
    end, found = model.generation_config.eos_token_id, []
    for answer in answers:
        labels = torch.tensor([[*opening, *answer, end]])
        with torch.no_grad():
            logits = model(torch.tensor([ids]), labels=labels).logits[0]
        found.append(float(logits.log_softmax(1).gather(1, labels.T).sum()))
    return torch.tensor(found, dtype=torch.float64)


def scored(engine, jobs, opening=()):
    """Beside a job that generates. Each job is (ids, answers, how many are wanted)."""
    engine.add(Run(-1, engines.payload(jobs[0][0], {"max_new_tokens": 5, "num_beams": 2})))
    for job, (ids, answers, wanted) in enumerate(jobs):
        payload = engines.payload(ids, {"num_return_sequences": wanted})
        engine.add(Run(job, replace(payload, answers=json.dumps(answers), prefix=opening)))
    found = {}
    while len(found) <= len(jobs):
        for done in engine.step():
            assert isinstance(done, Done)
            found[done.job] = done.result
            engine.remove(done.job)
    return [found[job] for job in range(len(jobs))]


def check(outputs, expected, wanted):
    best = expected.topk(min(wanted, len(expected)))
    assert [one.answer for one in outputs] == best.indices.tolist()
    assert [one.logprob for one in outputs] == pytest.approx(best.values.tolist(), abs=1e-3)
    shares = expected.softmax(0)[best.indices].tolist()
    assert [one.probability for one in outputs] == pytest.approx(shares, abs=1e-4)


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"kernels": "off"},
        {"engine": "transformers"},
        {"max_batch_tokens": 40},
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["bart", "t5"])
def test_random_trees(request, name, config):
    folder, rng = request.getfixturevalue(name), random.Random(0)
    (model, tokenizer), opening = models.load(folder), (0,) if name == "bart" else ()
    trees = [
        {tuple(rng.choices(range(4, 4 + width), k=rng.randint(least, most))) for _ in range(count)}
        for count, width, least, most in [
            (40, 3, 0, 6),
            (60, 50, 3, 3),
            (1, 50, 300, 300),
            (3, 9, 1, 9),
        ]
    ]
    trees.append({(5, token) for token in range(4, model.config.vocab_size)})
    texts = ["hello", "find me a movie", "the lazy dog " * 50, "who", "nina simone"]
    jobs = [
        (tokenizer(t)["input_ids"], sorted(tree), 1 + 3 * n)
        for n, (t, tree) in enumerate(zip(texts, trees, strict=True))
    ]

    found = scored(engines.start(folder, **config), jobs, opening)

    for (ids, answers, wanted), outputs in zip(jobs, found, strict=True):
        check(outputs, teacher_forced(model, ids, answers, opening), wanted)


def test_banking_labels_with_flan_t5(reference):
    folder = download.fetch("google/flan-t5-small")
    model, tokenizer = models.load(folder)
    labels = json.loads((reference / "banking77/categories.json").read_text())
    answers = sorted(tokenizer(labels, add_special_tokens=False)["input_ids"])
    ids = tokenizer("What is this about? I am still waiting on my card.")["input_ids"]
    expected = teacher_forced(model, ids, answers)
    for wanted, outputs in zip(
        (1, 5), scored(engines.start(folder), [(ids, answers, 1), (ids, answers, 5)]), strict=True
    ):
        check(outputs, expected, wanted)
