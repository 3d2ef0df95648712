"""The annotator's batches."""

from seqserve.contract.annotation import AnnotateJob
from seqserve.contract.messages import RunJob
from seqserve.stages.annotate.engine import MAX_BATCH_TEXTS, AnnotateEngine
from support.annotating import annotate_all


class BatchRecorder:
    """An annotator that finds nothing, and records the size of each batch."""

    def __init__(self):
        self.sizes = []

    def annotate(self, texts):
        self.sizes.append(len(texts))
        return [[] for _ in texts]


def test_a_batch_that_ran_out_of_memory_grows_back():
    recorder = BatchRecorder()
    engine = AnnotateEngine(recorder, piece_chars=None, margin_chars=0)
    annotate_all(engine, *["a"] * MAX_BATCH_TEXTS)
    engine.shrink()
    annotate_all(engine, *["a"] * 5000)
    assert recorder.sizes[:2] == [MAX_BATCH_TEXTS, MAX_BATCH_TEXTS // 2]
    assert recorder.sizes[-2] == MAX_BATCH_TEXTS


def test_another_callers_text_is_in_the_next_batch():
    engine = AnnotateEngine(BatchRecorder(), piece_chars=None, margin_chars=0)
    for job in range(100):
        engine.add(RunJob(job, AnnotateJob("a"), lane=("bulk", 1)))
    engine.add(RunJob(100, AnnotateJob("a"), lane=("other", 2)))
    assert 100 in [done.job for done in engine.step()]
