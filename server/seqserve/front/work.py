"""Measures a request's work, for the queue and for the forecast of its time.

The encoder works in tokens, and the decoder in rows. A row is one sequence's logits in one step.
"""

from collections.abc import Iterator

from seqserve.front.admission.forecast import Workload
from seqserve.front.state import InstanceState, RequestState
from seqserve.port.segment import Segment

ROWS_PER_TOKEN = 0.5  # what the encoder's work on a token costs, against the decoder's on a row
ROWS_PER_SENTENCE = 45  # the queue's unit of work, which is 30 tokens in and 30 out


def distinct_segments(state: RequestState) -> Iterator[tuple[InstanceState, Segment]]:
    """Yield the segments that the model will run. Equal ones run once, unless they are sampled."""
    is_sampled = any(decoding.do_sample for decoding in state.plan.answers.passes)
    seen = set()
    for instance in state.live_instances:
        plan = instance.plan
        variant = (plan.options.adapter, plan.style.target_language, instance.target)
        for segment in (*instance.handler.inner_segments, *instance.handler.segments):
            key = (variant, tuple(segment.input.ids))
            if is_sampled or key not in seen:
                seen.add(key)
                yield instance, segment


def plan_work(state: RequestState) -> float:
    """Return the request's likely work, in sentences."""
    if state.plan.options.entities_only:
        return len(state.live_instances)
    return sum(segment_work(instance, segment) for instance, segment in distinct_segments(state))


def segment_work(instance: InstanceState, segment: Segment) -> float:
    """Return a segment's likely work, in sentences, if its answer is as long as its input."""
    tokens = len(segment.input.ids)
    rows = sum(_rows_by_job(instance, segment, answer_tokens=tokens))
    return (ROWS_PER_TOKEN * tokens + rows) / ROWS_PER_SENTENCE


def least_workload(state: RequestState) -> Workload:
    """Return the least work that the request can need."""
    workload = Workload()
    for instance, segment in distinct_segments(state):
        for rows in _rows_by_job(instance, segment, answer_tokens=0):
            workload.jobs += 1
            workload.tokens += len(segment.input.ids)
            workload.fewest_rows += rows
    return workload


def _rows_by_job(instance: InstanceState, segment: Segment, answer_tokens: int) -> list[int]:
    """Return each job's rows, for answers as near to this length as its parameters allow."""
    if instance.forced_answers:
        return [instance.forced_answers.shortest]
    plan = instance.plan
    passes = (plan.corrected(decoding, segment.input) for decoding in plan.answers.passes)
    return [
        max(decoding.num_beams, decoding.num_return_sequences)
        * max(decoding.min_new_tokens, min(answer_tokens, decoding.max_new_tokens))
        for decoding in passes
    ]
