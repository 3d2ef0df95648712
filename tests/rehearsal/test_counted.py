"""A decode step at real sizes, on meta tensors: its launches, its waits and the bytes it reads."""

from functools import cache

import pytest
import torch
import transformers

from seqserve.stages import pretrained
from seqserve.stages.generate.native import on_gpu
from seqserve.stages.generate.native.graphs import ROWS, Graphs
from seqserve.stages.generate.native.kv_cache import MAX_PAGES, MIN_PAGES, page_bytes
from seqserve.stages.generate.native.model_runner import ModelRunner, layout_of
from seqserve.stages.ops.choices import Choices
from seqserve.stages.ops.triton.ops import DECODER_TILE, tiles
from support import meta

GIB = 1 << 30
network = cache(meta.network)


def decoder_bytes(name):
    """Of the weights that a step needs, in 16 bits: the layers' and the head's."""
    config = meta.CONFIGS[name]
    width = config.d_model
    inner = config.d_ff if "t5" in name else config.decoder_ffn_dim
    layers = config.num_layers if "t5" in name else config.decoder_layers
    return 2 * (layers * (6 * width * width + 2 * width * inner) + config.vocab_size * width)


@pytest.mark.parametrize("name", ["bart-large", "t5-small"])
@pytest.mark.parametrize(("jobs", "beams", "source"), [(1, 1, 30), (32, 1, 200), (64, 4, 900)])
def test_a_step(name, jobs, beams, source):
    runner = ModelRunner(network(name, "bfloat16"), MAX_PAGES, lambda: None)
    assert on_gpu.capture_graphs(runner, []) == ""
    feeds, choices = meta.feeds(jobs, beams, source, past=40, shared=20), Choices()
    choices.add_plain(range(len(feeds)), 2 * beams)
    with meta.tracing() as trace:
        runner.network.ops.choose(runner.decode(feeds, None), choices)

    layout, page = layout_of(feeds), page_bytes(runner.network)
    spans = ((layout.self_spans, True), (layout.cross_spans, False))
    keys = sum(int(tiles(own, DECODER_TILE, is_causal)[:, 3].sum()) for own, is_causal in spans)
    live = len({*layout.self_table, *layout.cross_table})
    ratio = (trace.bytes_read + keys * page) / (decoder_bytes(name) + live * page)
    print(f"{name}, {jobs} x {beams}: {ratio:.2f} times the least, in {trace.launches} launches")
    assert 1 <= ratio <= 1.2
    assert trace.waits == 1
    assert trace.launches <= 18 * len(runner.network.decoder.layers)


def test_a_graph_for_each_number_of_rows_serves_every_length(monkeypatch):
    runner, shapes = ModelRunner(network("t5-small", "bfloat16"), MAX_PAGES, lambda: None), set()
    monkeypatch.setattr(Graphs, "_run", lambda _, *shape: shapes.add(shape))
    on_gpu.capture_graphs(runner, [])
    monkeypatch.setattr(Graphs, "prepare", None)
    for jobs in range(1, 129, 3):
        for source in (3, 70, 512):
            assert runner.graphs.decode(meta.feeds(jobs, 4, source, 9, 4)) is not None
    assert shapes <= {(rows, False) for rows in ROWS}


def test_the_measured_step_runs():
    with meta.tracing() as trace:
        on_gpu.run_largest_step(network("t5-small", "bfloat16"))
    assert {kernel.__name__ for kernel, _, _ in trace.kernels} == {
        "attend",
        "normalise",
        "store",
        "choose",
    }


def test_a_worker_and_its_standby_get_one_size_of_cache_and_room_for_a_step():
    held, step, page = 6 * GIB, GIB, 256 << 10  # MADLAD-3B
    pages = on_gpu.pages_for(18 * GIB, held, step, page, 2)
    assert pages > MIN_PAGES
    assert held + 2 * (step + pages * page) <= 18 * GIB
    assert on_gpu.pages_for(5 * GIB, held, step, page, 2) == 2 * GIB // page  # no standby fits


def test_a_model_is_narrowed_as_transformers_loads_it(tmp_path):
    side = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "vocab_size": 20}
    side |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8}
    config = transformers.T5GemmaConfig(encoder=side, decoder=side, vocab_size=20)
    transformers.T5GemmaForConditionalGeneration(config).save_pretrained(tmp_path)
    load = transformers.AutoModelForSeq2SeqLM
    pretrained.narrow(ours := pretrained.load_model(load, str(tmp_path), "float32"), torch.bfloat16)
    theirs = pretrained.load_model(load, str(tmp_path), "bfloat16")
    kinds = [
        {name: one.dtype for name, one in (*model.named_parameters(), *model.named_buffers())}
        for model in (ours, theirs)
    ]
    assert kinds[0] == kinds[1]
    assert set(kinds[0].values()) == {torch.float32, torch.bfloat16}
