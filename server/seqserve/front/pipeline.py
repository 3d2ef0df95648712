"""One request's instances on their way through the gate and the two stages."""

import asyncio
import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from seqserve.contract.generation import Decoding
from seqserve.contract.mention import Mention
from seqserve.front import metrics
from seqserve.front.planner import Plan
from seqserve.request.errors import InputCrashesModelError, NotReadyError, RequestError, combine
from seqserve.request.schema import parse_instance
from seqserve.text.gate import ModelInput
from seqserve.text.listing import list_tokens
from seqserve.workers.jobs import GuiltyInputError, PoolClosedError
from seqserve.workers.pool import Pool

INLINE_CHARS = 2000  # a request with more is tokenized on a thread, to keep the event loop free


@dataclass
class Item:
    index: int
    fields: dict[str, str] = field(default_factory=dict)
    mentions: list[Mention] = field(default_factory=list)
    input: ModelInput = field(default_factory=lambda: ModelInput([], {}))
    outputs: list[dict[str, Any]] = field(default_factory=list)
    error: RequestError | None = None


class Pipeline:
    def __init__(self, plan: Plan, instances: list[Any], max_chars: int) -> None:
        self.plan = plan
        self.items = [Item(index) for index in range(len(instances))]
        for item, instance in zip(self.items, instances, strict=True):
            try:
                item.fields = parse_instance(item.index, instance, max_chars)
            except RequestError as error:
                item.error = error.copy()

    @property
    def good(self) -> list[Item]:
        return [item for item in self.items if item.error is None]

    async def gate(self, items: list[Item]) -> None:
        inline = sum(len(text) for item in items for text in item.fields.values()) <= INLINE_CHARS
        for item in items:  # one at a time, so that a huge request takes one thread and can stop
            arguments = (item.index, item.fields, item.mentions)
            try:
                if inline:
                    item.input = self.plan.gate.admit(*arguments)
                else:
                    item.input = await asyncio.to_thread(self.plan.gate.admit, *arguments)
            except RequestError as error:
                item.error = error.copy()
        self._fail_early()

    async def annotate(self, pool: Pool) -> None:
        jobs = [
            (item, pool.jobs.submit(item.fields[utterance]))
            for item in self.good
            if (utterance := self.plan.gate.rules.utterance(item.fields))
        ]
        for item, found in await self._results(pool, jobs):
            item.mentions = [
                Mention(**mention | {"types": tuple(mention["types"])}) for mention in found
            ]

    async def generate(self, pool: Pool) -> None:
        jobs = [
            (item, self.submit(pool, item, decoding, seeded(decoding)))
            for item in self.good
            for decoding in self.plan.passes
        ]
        for item, outputs in await self._results(pool, jobs):
            item.outputs += outputs

    def submit(
        self,
        pool: Pool,
        item: Item,
        asked: Decoding,
        decoding: Decoding,
        on_news: Callable[[Any], None] | None = None,
    ) -> asyncio.Future[Any]:
        metrics.INPUT_TOKENS.observe(len(item.input.ids))
        payload = {"ids": item.input.ids, "decoding": vars(decoding), "stream": bool(on_news)}
        # A seed of our own choosing does not make it another input.
        return pool.jobs.submit(payload, [item.input.ids, vars(asked)], on_news)

    async def tokens(self, item: Item) -> list[dict[str, Any]]:
        gate = self.plan.gate

        def listed() -> list[dict[str, Any]]:
            _, kept = gate.fit(item.fields, item.mentions)
            return list_tokens(gate.tokenizer, kept, item.fields["text"])

        return await asyncio.to_thread(listed)

    def entities(self, item: Item) -> list[dict[str, Any]]:
        utterance = self.plan.gate.rules.utterance(item.fields) or ""
        return [
            {"text": item.fields[utterance][m.start : m.end], "field": utterance}
            | vars(m)
            | {"types": list(m.types)}
            for m in item.mentions
        ]

    def predictions(self) -> list[dict[str, Any]]:
        return [
            item.error.slot() | self.plan.refused if item.error else self._prediction(item)
            for item in self.items
        ]

    async def _results(
        self, pool: Pool, jobs: list[tuple[Item, asyncio.Future[Any]]]
    ) -> Iterable[tuple[Item, Any]]:
        with metrics.STAGE_SECONDS.labels(pool.stage).time():
            results = await asyncio.gather(*(job for _, job in jobs), return_exceptions=True)
        return self.sift([(item, result) for (item, _), result in zip(jobs, results, strict=True)])

    def sift(self, pairs: list[tuple[Item, Any]]) -> list[tuple[Item, Any]]:
        """The results of the items that are still good. A job's exception becomes an error."""
        for item, result in pairs:
            if isinstance(result, PoolClosedError):
                raise NotReadyError("The server is stopping. Try again.")
            if isinstance(result, GuiltyInputError):
                item.error = InputCrashesModelError(
                    f"Instance {item.index} fails in the {result.stage} stage even when it runs "
                    f"alone ({result.reason}). Change it before you send it again.",
                    [{"instance": item.index, "stage": result.stage, "reason": result.reason}],
                )
        self._fail_early()
        return [(item, result) for item, result in pairs if item.error is None]

    def _fail_early(self) -> None:
        if not self.plan.partial and (errors := [item.error for item in self.items if item.error]):
            raise combine(errors)

    def _prediction(self, item: Item) -> dict[str, Any]:
        gate = self.plan.gate
        candidates = [
            {
                "answer": gate.rules.answer(gate.tokenizer.decode(output["tokens"])),
                "finish_reason": output["finish_reason"],
                "logprob": output["logprob"],
                "score": {},
            }
            for output in item.outputs
        ]
        output_tokens = sum(len(output["tokens"]) for output in item.outputs)
        metrics.OUTPUT_TOKENS.inc(output_tokens)
        prediction = candidates[0] | {
            "entities": self.entities(item),
            "usage": {"input_tokens": len(item.input.ids), "output_tokens": output_tokens},
        }
        if len(candidates) > 1:
            prediction["candidates"] = candidates
        if item.input.truncated:
            prediction["truncated"] = item.input.truncated
        return prediction


def seeded(decoding: Decoding) -> Decoding:
    """The front picks the seed, so that a replay draws the same sample."""
    if decoding.do_sample and decoding.seed is None:
        return replace(decoding, seed=secrets.randbits(63))
    return decoding
