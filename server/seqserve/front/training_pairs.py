"""Pairs a prepared instance's inputs with its right answer's tokens, for `seqserve train`."""

import json

from seqserve.contract.training import TrainingPair
from seqserve.front.state import InstanceState, RequestState
from seqserve.request.errors import RequestError


def training_pairs(
    state: RequestState, instance: InstanceState, target: str
) -> list[TrainingPair] | RequestError:
    """Return the tokens of the jobs that would score this answer, or why there can be none."""
    if instance.error:
        return instance.error
    plan, port = instance.plan, state.model.port(instance.plan, instance.index)
    if instance.redaction:
        target = instance.redaction.with_placeholders(target)
    pairs = []
    try:
        for segment, answer in instance.handler.segment_targets(port, target):
            forced = plan.answer_planner.target(answer, plan.options.special_tokens)
            (job,) = plan.jobs(segment.input, forced)
            (answer_ids,) = json.loads(forced.ids)
            pairs.append(TrainingPair(job.ids, [*job.prefix, *answer_ids], job.start_token))
    except RequestError as error:
        return error
    return pairs
