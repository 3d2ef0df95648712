"""What the native engine does beyond giving transformers' answers."""

import random
import shutil
import subprocess
import sys

import pytest
import torch

from seqserve.contract.errors import StartError
from seqserve.contract.messages import Done, RunJob
from support import engines, models

GREEDY_BEAMS_AND_SAMPLES = [
    {},
    {"num_beams": 3},
    {"do_sample": True, "seed": 1, "num_return_sequences": 2},
]


def sized_job(input_tokens, output_tokens, **decoding):
    """Return (ids, decoding) for a job with an input and an output of these lengths."""
    ids = [0, *(10 + n * input_tokens % 200 for n in range(input_tokens)), 2]
    return ids, {"min_new_tokens": output_tokens, "max_new_tokens": output_tokens} | decoding


def steps_to_end(engine, jobs):
    """Return the step at which each job ends, when all are added at once."""
    for number, (ids, decoding) in enumerate(jobs):
        engine.add(RunJob(number, engines.payload(ids, decoding)))
    ends, step = {}, 0
    while len(ends) < len(jobs):
        step += 1
        for message in engine.step():
            assert isinstance(message, Done)
            ends[message.job] = step
            engine.remove(message.job)
    return [ends[number] for number in range(len(jobs))]


def test_a_long_input_or_output_holds_up_no_short_one(bart):
    engine = engines.start(bart, drafts=False)
    long_input, long_output, short = steps_to_end(
        engine, [sized_job(1000, 2), sized_job(5, 200), sized_job(6, 2)]
    )
    assert (short, long_output) == (2, 200)
    assert short < long_input < 10


@pytest.mark.parametrize(("drafts", "steps"), [(True, range(3, 10)), (False, [30])])
def test_drafts_save_steps_on_what_repeats(bart, drafts, steps):
    engine = engines.start(bart, drafts=drafts, int8_drafts=False, draft_history=True)
    first, *later = (engines.tokens(engine, [sized_job(5, 30)]) for _ in range(8))
    assert later == [first] * 7
    assert steps_to_end(engine, [sized_job(5, 30)])[0] in steps


@pytest.mark.parametrize(("history", "caller"), [(False, "a"), (True, "b")])
def test_earlier_answers_change_no_other_callers_drafts(bart, history, caller):
    def steps(caller):
        engine.add(RunJob(0, engines.payload(*sized_job(5, 30)), lane=(caller, 0)))
        count = next(n for n in range(1, 99) if engine.step())
        engine.remove(0)
        return count

    engine = engines.start(bart, int8_drafts=False, draft_history=history)
    first = steps("a")
    for _ in range(8):
        steps("a")
    assert steps(caller) == first


@pytest.mark.parametrize("dtype", ["int8", "float16", "bfloat16"])
@pytest.mark.parametrize("kernels", ["auto", "portable"])
def test_nan_from_the_encoder_is_not_stored_as_a_number(t5, tmp_path, dtype, kernels):
    model, tokenizer = models.load(t5)
    model.encoder.final_layer_norm.weight.data[3] = float("nan")
    with pytest.raises(StartError, match="not finite"):
        engines.start(models.save(tmp_path, model, tokenizer), dtype=dtype, kernels=kernels)


@pytest.mark.parametrize("seed", range(4))
def test_no_cache_entry_leaks(bart, seed):
    rng = random.Random(seed)
    engine = engines.start(bart, max_batch_tokens=500)
    unfinished = []
    for number in range(150):
        input_tokens, output_tokens = rng.choice([3, 4, 40, 200]), rng.randint(1, 12)
        ids, decoding = sized_job(
            input_tokens, output_tokens, **rng.choice(GREEDY_BEAMS_AND_SAMPLES)
        )
        engine.add(RunJob(number, engines.payload(ids, decoding)))
        unfinished.append(number)
        leaving = {message.job for message in engine.step()}
        if rng.random() < 0.4:
            leaving.add(rng.choice(unfinished))  # as if it were cancelled
        for leaver in leaving:
            unfinished.remove(leaver)
            engine.remove(leaver)
    assert engine.decoder.cache.num_free < 500
    for leaver in unfinished:
        engine.remove(leaver)
    assert engine.decoder.cache.num_free == 500


@pytest.mark.parametrize("kernels", ["auto", "off"])
@pytest.mark.parametrize("name", ["bart", "t5"])
def test_int8_is_close_to_float32_and_ignores_its_neighbours(request, name, kernels):
    folder = request.getfixturevalue(name)
    jobs = [([10 + n, 20 + n % 7, 2], {"max_new_tokens": 1 + n % 3 // 2}) for n in range(30)]
    engine = engines.start(folder, dtype="int8", kernels=kernels)
    alone = [engines.tokens(engine, [job])[0] for job in jobs]
    assert engines.tokens(engine, jobs) == alone
    exact = engines.tokens(engines.start(folder), jobs)
    assert sum(a == b for a, b in zip(alone, exact, strict=True)) >= 24


@pytest.mark.parametrize(
    "decoding", [{}, {"do_sample": True, "seed": 3}, {"no_repeat_ngram_size": 2}]
)
def test_the_int8_copy_drafts_what_has_never_been_seen(bart, decoding):
    jobs = [sized_job(5, 40, **decoding)]
    assert steps_to_end(engines.start(bart), jobs)[0] < 20
    without_drafts = engines.results(engines.start(bart, drafts=False), jobs)
    assert engines.results(engines.start(bart), jobs) == without_drafts


def test_long_inputs_are_encoded_together(bart):
    ends = steps_to_end(engines.start(bart), [sized_job(129 + n, 1) for n in range(14)])
    assert len(set(ends)) == 2


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("name", ["bart", "t5"])
def test_a_batch_or_a_preemption_changes_no_bit(request, monkeypatch, name, dtype):
    lengths = {"min_new_tokens": 90, "max_new_tokens": 90}
    inputs = [[5 + n * length % 40 for n in range(length)] for length in (3, 9, 140)]
    jobs = [(ids, lengths | decoding) for ids in inputs for decoding in GREEDY_BEAMS_AND_SAMPLES]
    engine = engines.start(request.getfixturevalue(name), dtype=dtype, max_batch_tokens=400)
    alone = [engines.results(engine, [job])[0] for job in jobs]
    real_encode, encoded = engine.decoder.encode, []

    def encode(searches):
        encoded.extend(searches)
        return real_encode(searches)

    monkeypatch.setattr(engine.decoder, "encode", encode)
    assert engines.results(engine, jobs) == alone
    assert len(encoded) > len(jobs), "nothing was preempted"


def test_an_input_that_leaves_while_it_is_encoded_spoils_no_other(bart):
    engine = engines.start(bart)
    expected = engines.results(engine, [sized_job(100, 20)])
    engine.add(RunJob(7, engines.payload(*sized_job(200, 1))))
    engine.add(RunJob(8, engines.payload(*sized_job(201, 60, num_beams=2))))
    assert engine.step() == []
    engine.remove(7)
    assert engines.results(engine, [sized_job(100, 20)]) == expected


@pytest.mark.parametrize("kernels", ["auto", "off"])
@pytest.mark.parametrize("name", ["bart", "t5"])
def test_bfloat16_agrees_with_float32(request, name, kernels):
    folder = request.getfixturevalue(name)
    jobs = [([10 + n, 20 + n % 7, 2], {"max_new_tokens": 2}) for n in range(30)]
    narrow = engines.results(engines.start(folder, dtype="bfloat16", kernels=kernels), jobs)
    pairs = zip(narrow, engines.results(engines.start(folder), jobs), strict=True)
    gaps = [abs(a.logprob - b.logprob) for (a,), (b,) in pairs if a.tokens == b.tokens]
    assert len(gaps) >= 26
    assert 0 < sum(gaps) / len(gaps) < 0.1


@pytest.mark.parametrize("form", ["bfloat16", "float16", "shards", "pickle"])
def test_other_forms_of_a_checkpoint(t5, tmp_path, form):
    model = models.load(t5)[0]
    shutil.copytree(t5, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("model.*"))
    if form == "pickle":
        torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    else:
        model.to(getattr(torch, form, torch.float32))
        model.save_pretrained(tmp_path, max_shard_size="20KB" if form == "shards" else "1GB")
    expected = models.generated(models.load(tmp_path)[0], [7, 9, 1], max_new_tokens=9)
    engine = engines.start(tmp_path)
    assert engines.tokens(engine, [([7, 9, 1], {"max_new_tokens": 9})]) == [expected]


def test_with_the_kernels_a_worker_has_no_torch(t5):
    script = (
        "import sys; from support import engines; engines.start(sys.argv[1]); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script, t5], text=True).split()
    assert not {"torch", "transformers"}.intersection(modules)


def test_what_it_lacks_goes_to_transformers_unless_it_is_forced(bart, tmp_path):
    model, tokenizer = models.load(bart)
    model.config.activation_function = "tanh"
    with_tanh = models.save(tmp_path, model, tokenizer)
    assert engines.stage(bart).info.engine == "native"
    assert engines.stage(bart, engine="transformers").info.engine == "transformers"
    assert engines.stage(with_tanh).info.engine == "transformers"
    with pytest.raises(StartError, match=r"native engine lacks .*tanh"):
        engines.stage(with_tanh, engine="native")
    with pytest.raises(StartError, match="int8 needs the native engine"):
        engines.stage(with_tanh, dtype="int8")
