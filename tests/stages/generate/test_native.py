"""What the native engine does beyond giving transformers' answers."""

import random

import pytest
import torch

from seqserve.contract.messages import Done, Run
from seqserve.contract.start_error import StartError
from seqserve.stages.generate.native.linear import HAS_ONEDNN
from support import engines, models

needs_int8 = pytest.mark.skipif(not HAS_ONEDNN, reason="int8 needs an x86 CPU")


def job(length, tokens, **decoding):
    ids = [0, *(10 + n * length % 200 for n in range(length)), 2]
    return ids, {"min_new_tokens": tokens, "max_new_tokens": tokens} | decoding


def steps_to_end(engine, jobs):
    """The step at which each job ends, when all are added at once."""
    for number, (ids, decoding) in enumerate(jobs):
        engine.add(Run(number, engines.payload(ids, decoding)))
    ends, step = {}, 0
    while len(ends) < len(jobs):
        step += 1
        for output in engine.step():
            assert isinstance(output, Done)
            ends[output.job] = step
            engine.remove(output.job)
    return [ends[number] for number in range(len(jobs))]


def test_a_long_input_or_output_holds_up_no_short_one(bart):
    engine = engines.start(bart, drafts=False)
    long_input, long_output, short = steps_to_end(engine, [job(1000, 2), job(5, 200), job(6, 2)])
    assert (short, long_output) == (2, 200)
    assert short < long_input < 10


@pytest.mark.parametrize(("drafts", "steps"), [(True, range(3, 10)), (False, [30])])
def test_drafts_save_steps_on_what_repeats(bart, drafts, steps):
    engine = engines.start(bart, drafts=drafts)
    first, *later = (engines.tokens(engine, [job(5, 30)]) for _ in range(8))
    assert later == [first] * 7
    assert steps_to_end(engine, [job(5, 30)])[0] in steps


@pytest.mark.parametrize("seed", range(4))
def test_no_cache_entry_leaks(bart, seed):
    rng = random.Random(seed)
    engine = engines.start(bart, max_batch_tokens=500)
    ways = [{}, {"num_beams": 3}, {"do_sample": True, "seed": 1, "num_return_sequences": 2}]
    held = []
    for number in range(150):
        ids, decoding = job(rng.choice([3, 4, 40, 200]), rng.randint(1, 12), **rng.choice(ways))
        engine.add(Run(number, engines.payload(ids, decoding)))
        held.append(number)
        leaving = {output.job for output in engine.step()}
        for gone in leaving | {*rng.sample(held, rng.random() < 0.4)}:
            held.remove(gone)
            engine.remove(gone)
    assert engine.decoder.cache.free < 500
    for gone in held:
        engine.remove(gone)
    assert engine.decoder.cache.free == 500


@needs_int8
@pytest.mark.parametrize("name", ["bart", "t5"])
def test_int8_is_close_to_float32_and_ignores_its_neighbours(request, name):
    folder = request.getfixturevalue(name)
    jobs = [([10 + n, 20 + n % 7, 2], {"max_new_tokens": 1 + n % 3 // 2}) for n in range(30)]
    engine = engines.start(folder, dtype="int8")
    alone = [engines.tokens(engine, [one])[0] for one in jobs]
    assert engines.tokens(engine, jobs) == alone
    exact = engines.tokens(engines.start(folder), jobs)
    assert sum(a == b for a, b in zip(alone, exact, strict=True)) >= 24


def test_steps_run_eagerly_when_capture_fails(bart, capsys, monkeypatch):
    def fail():
        raise RuntimeError("no streams here")

    monkeypatch.setattr(torch.cuda, "Stream", fail)
    jobs = [job(5, 8), job(90, 3, num_beams=2)]
    found = engines.tokens(engines.start(bart, fixed_shapes=True), jobs)
    assert found == engines.tokens(engines.start(bart), jobs)
    assert capsys.readouterr().err.count("steps run eagerly: RuntimeError: no streams here") == 1


def test_what_it_lacks_goes_to_transformers_unless_it_is_forced(bart, tmp_path):
    model, tokenizer = models.load(bart)
    model.config.activation_function = "tanh"
    other = models.save(tmp_path, model, tokenizer)
    assert engines.stage(bart).info.engine == "native"
    assert engines.stage(bart, engine="transformers").info.engine == "transformers"
    assert engines.stage(other).info.engine == "transformers"
    with pytest.raises(StartError, match=r"native engine lacks .*tanh"):
        engines.stage(other, engine="native")
    with pytest.raises(StartError, match="int8 needs the native engine"):
        engines.stage(other, dtype="int8")
