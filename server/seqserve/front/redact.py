"""The step before all others, if a request redacts: each instance is replaced by its redacted form.

The later steps see only that form, so nothing that was removed can reach a generator, a cache or
an error. Whatever keeps a text from being scanned to its end fails its instance or the request.
"""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from seqserve.concurrency import gather_or_cancel
from seqserve.contract.annotation import SUSPECT_TYPE, UNREADABLE_TYPE, AnnotateJob
from seqserve.contract.mention import Mention
from seqserve.front.annotate import mentions_of, submit_job
from seqserve.front.state import InstanceState, RequestState
from seqserve.redaction.helper import check_patterns, scan
from seqserve.redaction.placeholders import Redaction
from seqserve.redaction.policy import PERSON, RedactionPolicy
from seqserve.redaction.readable import ReadableText
from seqserve.request.errors import InvalidRequestError, RequestError
from seqserve.request.schema import instance_error
from seqserve.text.prompt import Fields

T = TypeVar("T")

INLINE_CHARS = 2000  # An instance with more is rewritten on a thread, to keep the event loop free.
# A few words in a script that the tagger cannot read are removed as a name. More are refused.
MAX_UNREADABLE_CHARS = 40
_TARGET = "target"


async def redact(state: RequestState, policy: RedactionPolicy) -> None:
    """Give each instance its redacted fields and its mentions. Raises RequestError."""
    with state.stats.timing("redact"):
        if "redact_patterns" in state.request.parameters:
            await check_patterns(state.model.scanner, policy)
        await gather_or_cancel(
            _redact_or_fail(state, instance, policy) for instance in state.live_instances
        )
    state.raise_instance_errors()


async def _redact_or_fail(
    state: RequestState, instance: InstanceState, policy: RedactionPolicy
) -> None:
    fields, instance.handler.fields = instance.handler.fields, {}
    if instance.target is not None:
        fields = fields | {_TARGET: instance.target}
    try:
        redaction, instance.mentions = await _redact(state, instance.index, fields, policy)
    except RequestError as error:
        instance.fail_or_raise(error)
        return
    instance.redaction, instance.handler.fields = redaction, dict(redaction.fields)
    instance.target = instance.handler.fields.pop(_TARGET, None)


async def _redact(
    state: RequestState, index: int, fields: Fields, policy: RedactionPolicy
) -> tuple[Redaction, list[Mention]]:
    """Return an instance's redaction, and the mentions in its redacted utterance."""
    is_long = sum(map(len, fields.values())) > INLINE_CHARS

    async def compute(function: Callable[[], T]) -> T:
        return await asyncio.to_thread(function) if is_long else function()

    readable = {name: await compute(partial(ReadableText, text)) for name, text in fields.items()}
    utterance = state.plan.gate.rules.utterance(fields)

    async def annotate(name: str) -> list[Mention]:
        text = readable[name].text
        is_needed = policy.needs_annotator or name == utterance
        if not (is_needed and text.strip() and state.model.stages.annotator):
            return []
        job = submit_job(state, AnnotateJob(text, is_for_redaction=True))
        mentions = await mentions_of(state, job, index)
        if PERSON in policy.types:
            _check_readable(index, name, readable[name], mentions)
        return mentions

    mentions = dict(zip(fields, await gather_or_cancel(map(annotate, fields)), strict=True))
    texts = [text.text for text in readable.values()]
    try:
        finds_by_field = await scan(state.model.scanner, policy, texts, list(mentions.values()))
    except InvalidRequestError as error:
        raise instance_error(index, error) from None

    def rewrite() -> tuple[Redaction, list[Mention]]:
        finds = {
            name: [find._replace(**readable[name].original_span(find)) for find in in_field]
            for name, in_field in zip(fields, finds_by_field, strict=True)
        }
        redaction = Redaction(fields, finds)
        if utterance is None:
            return redaction, []
        in_original = [
            replace(mention, **readable[utterance].original_span(mention))
            for mention in mentions[utterance]
            if {UNREADABLE_TYPE, SUSPECT_TYPE}.isdisjoint(mention.types)
        ]
        return redaction, redaction.moved_mentions(utterance, in_original)

    return await compute(rewrite)


def _check_readable(index: int, field: str, text: ReadableText, mentions: list[Mention]) -> None:
    """Refuse a text that has a long stretch which the tagger cannot read, or is mostly such."""
    unreadable = [mention for mention in mentions if UNREADABLE_TYPE in mention.types]
    if not unreadable:
        return
    lengths = [mention.end - mention.start for mention in unreadable]
    if max(lengths) > MAX_UNREADABLE_CHARS or sum(lengths) > 0.75 * len(text.text.strip()):
        longest = unreadable[lengths.index(max(lengths))]
        span = text.original_span(longest)
        raise InvalidRequestError.about(
            index,
            f"cannot be scanned for names, as the tagger cannot read characters {span['start']} to "
            f"{span['end']}. The operator can set an annotator_model for their language.",
            [{"field": field, **span}],
        )
