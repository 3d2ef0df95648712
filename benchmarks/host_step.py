"""The host's time for a decode step on a GPU, with the card stubbed out.

The real engine, scheduler, layouts and graph inputs run. A replay does nothing, and the sampler
answers at once. It needs Triton importable: `make rehearse-gpu` puts it in build/triton.
"""

import argparse
import time

import numpy as np
import torch

from seqserve.contract.generation import GenerateJob
from seqserve.contract.messages import RunJob
from seqserve.contract.parameters import Decoding
from seqserve.stages import download
from seqserve.stages.generate.engine import GenerateEngine
from seqserve.stages.generate.native.decoder import NativeDecoder
from seqserve.stages.generate.native.graphs import DecodeGraphs
from seqserve.stages.generate.native.kv_cache import CacheMemory
from seqserve.stages.generate.stage import GenerateStage
from seqserve.stages.ops.sampler import SamplerOutput

INPUT_TOKENS, TOKENS = 30, 64
CONFIG = {"devices": ["cpu"], "engine": "native", "kernels": "auto", "dtype": "float32"}
CONFIG |= {"max_batch_tokens": 1 << 17, "drafts": False, "draft_history": False}


def stub_sample(_, sampler_input):
    sampler_input.to_arrays()
    tokens = np.arange(sampler_input.top_count) + np.full((len(sampler_input), 1), 100)
    scores = -0.1 * (tokens - 99)
    return SamplerOutput(tokens.tolist(), scores.tolist(), scores.tolist(), tokens[:, 0].tolist())


def step_seconds(stage, jobs, beams, steps_ahead):
    runner = stage.start("cpu", lambda: None).decoder.runner
    runner.encode_layer = lambda *_: True
    DecodeGraphs._forward = lambda *_: None
    runner.graphs = DecodeGraphs(runner.network, CacheMemory([torch.empty(0)], []), [])
    runner.graphs.capture_all()
    runner.graphs.memory = runner.cache.memory
    decoder = NativeDecoder(runner, on_gpu=True)
    decoder.sample = stub_sample
    decoder.budget = decoder.budget._replace(steps_ahead=steps_ahead or decoder.budget.steps_ahead)
    engine = GenerateEngine(decoder, stage._rules)
    job = GenerateJob([5] * INPUT_TOKENS, Decoding(max_new_tokens=TOKENS, num_beams=beams))
    for number in range(jobs):
        engine.add(RunJob(number, job, lane=(str(number), number)))
    began, left = time.process_time(), jobs
    while left:
        for message in engine.step():
            engine.remove(message.job)
            left -= 1
    return (time.process_time() - began) / TOKENS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google-t5/t5-small")
    stage = GenerateStage(CONFIG | {"folder": str(download.fetch(parser.parse_args().model))})
    for jobs, beams in ((1, 1), (32, 1), (256, 1), (64, 4)):
        ahead, single = (
            1000 * min(step_seconds(stage, jobs, beams, steps) for _ in range(3))
            for steps in (None, 1)
        )
        print(f"{jobs} jobs of {beams} row(s): {ahead:.2f} ms, and {single:.2f} ms step by step")


if __name__ == "__main__":
    main()
