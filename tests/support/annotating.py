"""Drives an annotator's engine as a worker does, but in this process."""

from seqserve.contract.annotation import AnnotateJob
from seqserve.contract.messages import Run


def mentions(engine, *texts):
    for job, text in enumerate(texts):
        engine.add(Run(job, AnnotateJob(text)))
    found = {}
    while len(found) < len(texts):
        found |= {done.job: done.result for done in engine.step()}
    return [found[job] for job in range(len(texts))]
