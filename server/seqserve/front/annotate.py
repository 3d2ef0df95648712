"""The pipeline's second step: the annotator finds the mentions of entities in each instance."""

import asyncio
import logging
from collections.abc import Awaitable
from dataclasses import replace
from typing import Any

from seqserve.contract.annotation import AnnotateJob, AnnotatorUnavailable, is_custom
from seqserve.contract.mention import Mention
from seqserve.front import metrics
from seqserve.front.job_errors import result_of
from seqserve.front.prepare import split_and_gate
from seqserve.front.state import RequestState
from seqserve.request.errors import RequestError, UnavailableError

log = logging.getLogger(__name__)


async def annotate(state: RequestState) -> None:
    """Give each instance its mentions. If the model reads them, its input passes the gate again."""
    if state.plan.redaction:  # which has found the mentions already
        return
    await find_mentions(state)
    if state.plan.gate.rules.writes_entities:
        with_mentions = [instance for instance in state.live_instances if instance.mentions]
        with state.stats.timing("tokenize"):
            await split_and_gate(state, with_mentions)


async def find_mentions(state: RequestState) -> None:
    """Give each instance its mentions, if there is an annotator. Raises RequestError."""
    pool = state.model.stages.annotator
    if pool is None:
        return
    instances, jobs = [], []
    jobs_by_text: dict[str, asyncio.Future[Any]] = {}  # equal texts run once
    for instance in state.live_instances:
        if field := state.plan.gate.rules.utterance(instance.handler.fields):
            text = instance.handler.text_to_annotate(field)
            if text not in jobs_by_text:
                jobs_by_text[text] = submit_job(state, AnnotateJob(text))
            instances.append(instance)
            jobs.append(jobs_by_text[text])
    timer = metrics.STAGE_SECONDS.labels(state.model.name, pool.stage).time()
    with timer, state.stats.timing(pool.stage):
        await asyncio.gather(*jobs, return_exceptions=True)
    is_outage_logged = False
    for instance, finished_job in zip(instances, jobs, strict=True):
        try:
            instance.mentions = await mentions_of(
                state, finished_job, instance.index, logs_outage=not is_outage_logged
            )
        except RequestError as error:
            is_outage_logged |= isinstance(error, UnavailableError)
            instance.fail_or_raise(error)
    state.raise_instance_errors()


async def mentions_of(
    state: RequestState, job: Awaitable[Any], instance: int, logs_outage: bool = True
) -> list[Mention]:
    """Wait for an annotator's job of one instance, and return its result. Raises RequestError."""
    mentions = await result_of(job, instance)
    if isinstance(mentions, AnnotatorUnavailable):
        if logs_outage:
            _log_outage(state, mentions)
        predicate = "cannot be annotated now, as something that it needs is away. Try again."
        raise UnavailableError.about(instance, predicate)
    min_probability = state.model.settings.min_link_probability or 0
    return [_unlink_if_unsure(mention, min_probability) for mention in mentions]


def submit_job(state: RequestState, job: AnnotateJob) -> asyncio.Future[Any]:
    """Give a job to the annotator, unless its result is in the cache, and return its future."""
    cache, shared = state.model.stages.answer_cache, state.model.stages.shared["annotate"]
    # An operator's own annotator may read a database, whose answers change.
    may_change = any(map(is_custom, state.model.settings.annotators))
    key = None
    if not may_change and not job.is_for_redaction:
        key = cache.key(state.ticket.caller, shared.cache_token, job)
    return cache.recall(key) or cache.remember(
        key, shared.pool.jobs.submit(job, state.ticket.lane, request_id=state.request_id)
    )


def _log_outage(state: RequestState, outage: AnnotatorUnavailable) -> None:
    log.warning(
        "id=%s The annotator %s is unavailable. It raised %s",
        state.request_id,
        outage.annotator,
        outage.exception.for_log(state.model.settings.log_exception_messages),
        extra={"facts": {"request_id": state.request_id}},
    )


def _unlink_if_unsure(mention: Mention, min_probability: float) -> Mention:
    if mention.id and mention.probability < min_probability:
        return replace(mention, id=None, title=None, types=(), fields=(), catalog="")
    return mention
