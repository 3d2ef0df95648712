"""Drives an annotator's engine as a worker does, but in this process."""

from seqserve.contract.annotation import AnnotateJob
from seqserve.contract.messages import RunJob


def start_engine(stage):
    """Return the stage's engine, on the CPU."""
    return stage.start("cpu", lambda: None)


def annotate_all(engine, *texts):
    """Queue the texts together, step until all are done, and return the mentions of each."""
    for job_id, text in enumerate(texts):
        engine.add(RunJob(job_id, AnnotateJob(text)))
    mentions_by_job = {}
    while len(mentions_by_job) < len(texts):
        for done in engine.step():
            mentions_by_job[done.job] = done.result
    return [mentions_by_job[job_id] for job_id in range(len(texts))]


def written(text, mentions):
    """Return the text of each mention."""
    return [text[mention.start : mention.end] for mention in mentions]


def written_and_id(text, mentions):
    """Return the text and the id of each mention."""
    return [(text[mention.start : mention.end], mention.id) for mention in mentions]
