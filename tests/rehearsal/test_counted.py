"""A decode step at real sizes, on meta tensors: its launches, its waits and the bytes it reads."""

from functools import cache

import pytest
import torch
import transformers

from seqserve.stages import pretrained
from seqserve.stages.generate.native import on_gpu
from seqserve.stages.generate.native.batching import decoder_layout
from seqserve.stages.generate.native.graphs import GRAPH_SIZES, DecodeGraphs
from seqserve.stages.generate.native.kv_cache import block_bytes
from seqserve.stages.generate.native.model_runner import ModelRunner
from seqserve.stages.ops.sampler import SamplerInput
from seqserve.stages.ops.triton.ops import DECODER_TILE, TILE_NUM_KEYS, attention_tiles
from support import meta

GIB = 1 << 30


@cache
def network(name):
    return meta.network(name, "bfloat16")


def new_runner(name):
    return ModelRunner(network(name), on_gpu.MAX_BLOCKS, lambda: None)


def decoder_bytes(name):
    """Return the size in 16 bits of the weights that a step needs: the layers' and the head's."""
    config = meta.CONFIGS[name]
    width = config.d_model
    hidden = config.d_ff if "t5" in name else config.decoder_ffn_dim
    layers = config.num_layers if "t5" in name else config.decoder_layers
    return 2 * (layers * (6 * width * width + 2 * width * hidden) + config.vocab_size * width)


def keys_read(spans, is_causal):
    return int(attention_tiles(spans, DECODER_TILE, is_causal)[:, TILE_NUM_KEYS].sum())


@pytest.mark.parametrize("name", ["bart-large", "t5-small"])
@pytest.mark.parametrize(
    ("jobs", "beams", "input_tokens"), [(1, 1, 30), (32, 1, 200), (64, 4, 900)]
)
def test_a_step(name, jobs, beams, input_tokens):
    runner = new_runner(name)
    on_gpu.capture_graphs(runner, adapters=[])
    assert runner.graphs
    inputs = meta.decoder_inputs(jobs, beams, input_tokens, past_tokens=40, shared_tokens=20)
    sampler_input = SamplerInput()
    sampler_input.add_unprocessed(range(len(inputs)), top_count=2 * beams)

    with meta.tracing() as trace:
        runner.network.ops.sample(runner.decode(decoder_layout(inputs)), sampler_input)

    layout, bytes_per_block = decoder_layout(inputs), 2 * block_bytes(runner.network) // 3
    blocks_read = keys_read(layout.self_spans, True) + keys_read(layout.cross_spans, False)
    live_blocks = len({*layout.self_block_table, *layout.cross_block_table})
    least_bytes = decoder_bytes(name) + live_blocks * bytes_per_block
    ratio = (trace.bytes_read + blocks_read * bytes_per_block) / least_bytes
    print(f"{name}, {jobs} x {beams}: {ratio:.2f} times the least, in {trace.launches} launches")
    assert 1 <= ratio <= 1.2
    assert trace.waits == 1
    assert trace.launches <= 18 * len(runner.network.decoder.layers)


def test_a_graph_for_each_number_of_rows_serves_every_length(monkeypatch):
    runner = new_runner("t5-small")
    replayed = set()
    monkeypatch.setattr(
        DecodeGraphs, "_forward", lambda _, rows, has_adapters: replayed.add((rows, has_adapters))
    )
    on_gpu.capture_graphs(runner, adapters=[])
    monkeypatch.setattr(DecodeGraphs, "capture_all", None)
    for jobs in range(1, 129, 3):
        for input_tokens in (3, 70, 512):
            inputs = meta.decoder_inputs(jobs, 4, input_tokens, past_tokens=9, shared_tokens=4)
            assert runner.graphs.decode(decoder_layout(inputs)) is not None
    assert replayed
    assert replayed <= {(rows, False) for rows in GRAPH_SIZES}


def test_the_measured_step_runs():
    with meta.tracing() as trace:
        on_gpu.run_largest_step(network("t5-small"))
    kernel_names = {launch.kernel.__name__ for launch in trace.kernel_launches}
    assert kernel_names == {"attend", "normalise", "store_kv", "sample"}


def test_a_worker_and_its_standby_get_one_size_of_cache_and_room_for_a_step():
    worker_bytes, step_bytes, bytes_per_block = 6 * GIB, GIB, 256 << 10  # as for MADLAD-3B

    def plan(free_bytes):
        return on_gpu.blocks_per_worker(
            free_bytes, worker_bytes, step_bytes, bytes_per_block, workers=2
        )

    num_blocks, workers = plan(18 * GIB)
    assert workers == 2
    assert num_blocks > on_gpu.MIN_BLOCKS
    assert worker_bytes + 2 * (step_bytes + num_blocks * bytes_per_block) <= 18 * GIB
    assert plan(5 * GIB) == (2 * GIB // bytes_per_block, 1)  # no standby fits


def test_a_model_is_narrowed_as_transformers_loads_it(tmp_path):
    def dtypes(model):
        tensors = (*model.named_parameters(), *model.named_buffers())
        return {name: tensor.dtype for name, tensor in tensors}

    side = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "vocab_size": 20}
    side |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8}
    config = transformers.T5GemmaConfig(encoder=side, decoder=side, vocab_size=20)
    transformers.T5GemmaForConditionalGeneration(config).save_pretrained(tmp_path)
    model_class = transformers.AutoModelForSeq2SeqLM

    narrowed = pretrained.load_model(model_class, str(tmp_path), "float32")
    pretrained.cast_weights(narrowed, torch.bfloat16)

    assert dtypes(narrowed) == dtypes(pretrained.load_model(model_class, str(tmp_path), "bfloat16"))
    assert set(dtypes(narrowed).values()) == {torch.float32, torch.bfloat16}
