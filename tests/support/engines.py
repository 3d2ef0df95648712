"""Drives a generator's engine as a worker does, but in this process."""

from seqserve.contract.generation import GenerateJob
from seqserve.contract.messages import Done, Failed, Run
from seqserve.contract.parameters import Decoding
from seqserve.stages.generate.stage import GenerateStage

FACTORY = "seqserve.stages.generate.stage:GenerateStage"


def config(folder, **changes):
    usual = {"dtype": "float32", "devices": ["cpu"], "engine": "auto", "drafts": True}
    usual |= {"kernels": "auto", "int8_drafts": None, "draft_history": False}
    return {"folder": str(folder), "max_batch_tokens": 16384} | usual | changes


def stage(folder, **changes):
    return GenerateStage(config(folder, **changes))


def start(folder, **changes):
    return stage(folder, **changes).start("cpu", lambda: None)


def payload(ids, decoding):
    return GenerateJob(ids, Decoding(**decoding))


def results(engine, jobs, arrivals=None):
    """Each job is (ids, decoding). With `arrivals`, job i is added before step `arrivals[i]`."""
    waiting = dict(enumerate(arrivals or [0] * len(jobs)))
    found = {}
    step = 0
    while len(found) < len(jobs):
        for job in [job for job, arrival in waiting.items() if arrival <= step]:
            del waiting[job]
            engine.add(Run(job, payload(*jobs[job])))
        step += 1
        if len(found) + len(waiting) < len(jobs):
            for output in engine.step():
                assert not isinstance(output, Failed), output
                if isinstance(output, Done):
                    found[output.job] = output.result
                    engine.remove(output.job)
    return [found[job] for job in range(len(jobs))]


def tokens(engine, jobs, arrivals=None):
    return [[output.tokens for output in result] for result in results(engine, jobs, arrivals)]
