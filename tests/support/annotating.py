"""Drives an annotator's engine as a worker does, but in this process."""

from seqserve.contract.mention import Mention
from seqserve.contract.messages import Run


def mentions(engine, *texts):
    for job, text in enumerate(texts):
        engine.add(Run(job, text))
    found = {}
    while len(found) < len(texts):
        found |= {done.job: [Mention(**m) for m in done.result] for done in engine.step()}
    return [found[job] for job in range(len(texts))]
