"""Steps that are taken back to back, as on a GPU, give what single steps give."""

import random
from dataclasses import replace

import pytest

from seqserve.stages.generate.engine import GenerateEngine
from seqserve.stages.generate.native.decoder import NativeDecoder
from support import engines, translators


def engine_with_gpu_budget(folder, **changes):
    stage = engines.stage(folder, drafts=False, **changes)
    decoder = NativeDecoder(stage.start("cpu", lambda: None).decoder.runner, on_gpu=True)
    return GenerateEngine(decoder, stage._rules)


@pytest.mark.parametrize("max_batch_tokens", [16384, 1500])
@pytest.mark.parametrize("name", ["t5", "bart", "copier", "marian"])
def test_the_outputs_are_the_same(request, tmp_path, monkeypatch, name, max_batch_tokens):
    folder = translators.marian(tmp_path) if name == "marian" else request.getfixturevalue(name)
    rng, jobs = random.Random(0), []
    for _ in range(90):
        ids = [0, *rng.choices(range(5, 40), k=rng.randrange(2, 25)), 2]
        decoding = {
            "max_new_tokens": rng.randrange(12, 50),
            "min_new_tokens": rng.choice([0, 0, 7]),
        }
        decoding["bad_words_ids"] = rng.choice([None, [[ids[1]]]])
        jobs.append(replace(engines.payload(ids, decoding), stream=rng.random() < 0.1))
    jobs[-1] = engines.payload(jobs[-1].ids, {"num_beams": 2, "max_new_tokens": 4})
    arrivals = [number // 30 for number in range(len(jobs))]
    expected = engines.run_payloads(engines.start(folder, drafts=False), jobs, arrivals)

    engine, runs = engine_with_gpu_budget(folder, max_batch_tokens=max_batch_tokens), []
    decode_ahead = engine.decoder.decode_ahead
    monkeypatch.setattr(
        engine.decoder, "decode_ahead", lambda *call: runs.append(call) or decode_ahead(*call)
    )
    assert engines.run_payloads(engine, jobs, arrivals) == expected
    assert runs
    assert engine.decoder.cache_use == 0
