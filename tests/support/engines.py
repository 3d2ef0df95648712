"""Drives a generator's engine as a worker does, but in this process."""

from seqserve.contract.generation import GenerateJob
from seqserve.contract.messages import Done, Failed, RunJob
from seqserve.contract.parameters import Decoding
from seqserve.stages.generate.stage import GenerateStage

FACTORY = "seqserve.stages.generate.stage:GenerateStage"
DEFAULT_CONFIG = {
    "devices": ["cpu"],
    "dtype": "float32",
    "engine": "auto",
    "kernels": "auto",
    "drafts": True,
    "draft_history": False,
    "int8_drafts": None,
    "max_batch_tokens": 16384,
}


def config(folder, **changes):
    """Return a GeneratorConfig for the model in `folder`."""
    return {"folder": str(folder)} | DEFAULT_CONFIG | changes


def stage(folder, **changes):
    """Load a model, as a template does."""
    return GenerateStage(config(folder, **changes))


def start(folder, **changes):
    """Load a model and return its engine on the CPU."""
    return stage(folder, **changes).start("cpu", lambda: None)


def payload(ids, decoding):
    """Return a job, from an input and a dict of decoding parameters."""
    return GenerateJob(ids, Decoding(**decoding))


def run_payloads(engine, payloads, arrivals=None):
    """Run jobs to their ends, and return their results in order.

    Job i is added before step `arrivals[i]`. By default all are added before the first step.
    """
    waiting = dict(enumerate(arrivals or [0] * len(payloads)))
    result_by_job = {}
    step = 0
    while len(result_by_job) < len(payloads):
        for job in [job for job, arrival in waiting.items() if arrival <= step]:
            del waiting[job]
            engine.add(RunJob(job, payloads[job]))
        step += 1
        if len(result_by_job) + len(waiting) == len(payloads):
            continue  # the engine has none of these jobs
        for message in engine.step():
            assert not isinstance(message, Failed), message
            if isinstance(message, Done):
                result_by_job[message.job] = message.result
                engine.remove(message.job)
            else:
                assert payloads[message.job].stream
    return [result_by_job[job] for job in range(len(payloads))]


def results(engine, jobs, arrivals=None):
    """Do as `run_payloads` does, for jobs that are each (ids, decoding parameters)."""
    return run_payloads(engine, [payload(ids, decoding) for ids, decoding in jobs], arrivals)


def tokens(engine, jobs, arrivals=None):
    """Do as `results` does, but return only the tokens of each job's outputs."""
    return [[output.tokens for output in result] for result in results(engine, jobs, arrivals)]
