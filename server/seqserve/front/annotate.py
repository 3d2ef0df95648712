"""Annotate: each instance gets its mentions, and any markup for them passes the gate."""

import asyncio
from dataclasses import replace
from functools import partial

from seqserve.contract.annotation import AnnotateJob
from seqserve.contract.mention import Mention
from seqserve.front import metrics
from seqserve.front.instance import Instance
from seqserve.front.job_errors import error_of
from seqserve.front.prepare import gate
from seqserve.front.state import RequestState
from seqserve.translation.protect import JOINER


async def annotate(state: RequestState) -> None:
    await find_mentions(state)
    if state.plan.gate.rules.writes_entities:
        with state.stats.timing("tokenize"):
            await gate(state, [instance for instance in state.good if instance.mentions])


async def find_mentions(state: RequestState) -> None:
    if (pool := state.model.stages.annotator) is None:
        return
    rules, floor = state.plan.gate.rules, state.model.settings.min_link_probability or 0
    named = [(one, name) for one in state.good if (name := rules.utterance(one.fields))]
    submit = partial(pool.jobs.submit, lane=state.ticket.lane, request_id=state.request_id)
    jobs = [submit(AnnotateJob(_readable(one, name))) for one, name in named]
    timer = metrics.STAGE_SECONDS.labels(state.model.name, pool.stage).time()
    with timer, state.stats.timing(pool.stage):
        results = await asyncio.gather(*jobs, return_exceptions=True)
    for (one, _), result in zip(named, results, strict=True):
        one.error = error_of(one.index, result)
        if isinstance(result, list):
            one.mentions = [_unlinked_below(floor, mention) for mention in result]
    state.fail_early()


def _readable(one: Instance, name: str) -> str:
    """Without its markup, and of the same length."""
    if one.document and one.document.name == name and one.plan.handling.text_format != "plain":
        return one.document.plain.replace("\f", "\n").replace(JOINER, " ")
    return one.fields[name]


def _unlinked_below(floor: float, mention: Mention) -> Mention:
    if mention.id and mention.probability < floor:
        return replace(mention, id=None, title=None, types=(), fields=(), catalog="")
    return mention
