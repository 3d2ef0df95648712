"""The annotator's batches."""

from seqserve.contract.annotation import AnnotateJob
from seqserve.contract.messages import Run
from seqserve.stages.annotate.engine import BATCH_TEXTS, AnnotateEngine
from support.annotating import mentions


class Counter:
    def __init__(self):
        self.sizes = []

    def annotate(self, texts):
        self.sizes.append(len(texts))
        return [[] for _ in texts]


def test_a_batch_that_ran_out_of_memory_grows_back():
    engine = AnnotateEngine(counter := Counter(), None, 0)
    mentions(engine, *["a"] * BATCH_TEXTS)
    engine.shrink()
    mentions(engine, *["a"] * 5000)
    assert counter.sizes[:2] == [BATCH_TEXTS, BATCH_TEXTS // 2]
    assert counter.sizes[-2] == BATCH_TEXTS


def test_another_callers_text_is_in_the_next_batch():
    engine = AnnotateEngine(Counter(), None, 0)
    for job in range(100):
        engine.add(Run(job, AnnotateJob("a"), lane=("bulk", 1)))
    engine.add(Run(100, AnnotateJob("a"), lane=("other", 2)))
    assert 100 in [done.job for done in engine.step()]
