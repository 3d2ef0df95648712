"""Run: one request's instances on their way through the gate and the two stages."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from seqserve.contract.annotation import AnnotateJob
from seqserve.contract.generation import DeadEnd, GenerateJob, Output
from seqserve.contract.mention import Mention
from seqserve.front import metrics
from seqserve.front.admission import Ticket
from seqserve.front.loaded_model import LoadedModel
from seqserve.front.planner import Plan
from seqserve.request.errors import (
    InputCrashesModelError,
    InvalidRequestError,
    NotReadyError,
    RequestError,
    combine,
)
from seqserve.request.schema import Request, parse_instance
from seqserve.text.gate import ModelInput
from seqserve.workers.jobs import AbandonedError, GuiltyInputError, PoolClosedError
from seqserve.workers.pool import Pool

INLINE_CHARS = 2000  # a request with more is tokenized on a thread, to keep the event loop free
EXACT_CHARS = 200_000  # in a request with more, a text that is far too long is not counted in full


@dataclass
class Instance:
    index: int
    fields: dict[str, str] = field(default_factory=dict)
    mentions: list[Mention] = field(default_factory=list)
    input: ModelInput = field(default_factory=lambda: ModelInput([], {}))
    results: list[list[Output]] = field(default_factory=list)  # one for each of its jobs
    error: RequestError | None = None


class Pipeline:
    """It keeps to the model that it began with."""

    def __init__(self, model: LoadedModel, request: Request, ticket: Ticket) -> None:
        self.model = model
        self.plan: Plan = model.plan(request)
        self.instances = [Instance(index) for index in range(len(request.instances))]
        self._ticket = ticket
        for instance, sent in zip(self.instances, request.instances, strict=True):
            try:
                instance.fields = parse_instance(
                    instance.index, sent, model.settings.max_input_chars
                )
            except RequestError as error:
                instance.error = error.copy()

    @property
    def good(self) -> list[Instance]:
        return [instance for instance in self.instances if instance.error is None]

    async def prepare(self) -> None:
        """Give each instance its mentions and its ids."""
        await self._gate(self.good)  # text that is already too long is never annotated
        await self.annotate()
        if self.plan.gate.rules.writes_entities:
            await self._gate([instance for instance in self.good if instance.mentions])

    async def annotate(self) -> None:
        if pool := self.model.stages.annotator:
            jobs = {
                one.index: [pool.jobs.submit(AnnotateJob(one.fields[name]), self._ticket.lane)]
                for one in self.good
                if (name := self.plan.gate.rules.utterance(one.fields))
            }
            for index, (mentions,) in (await self._results(pool, jobs)).items():
                self.instances[index].mentions = mentions

    async def generate(self) -> None:
        jobs = {}
        for one in self.good:
            *others, last = self.plan.jobs(one.input)
            jobs[one.index] = [*(self._submit(job) for job in others), self.submit(last)]
        for index, results in (await self._results(self.model.stages.generator, jobs)).items():
            self.instances[index].results = results

    def submit(
        self, job: GenerateJob, on_tokens: Callable[[Any], None] | None = None
    ) -> asyncio.Future[Any]:
        """An instance's last job, which stands for it in the count of work."""
        result = self._submit(job, on_tokens, self._ticket.start)
        result.add_done_callback(self._count)
        return result

    def sift(self, results: dict[int, Sequence[Any]]) -> dict[int, Any]:
        """The results of the instances that are still good. A job's failure becomes an error."""
        for index, own in results.items():
            for result in own:
                self.instances[index].error = self.instances[index].error or _error(index, result)
        self._fail_early()
        return {index: own for index, own in results.items() if not self.instances[index].error}

    def _submit(
        self,
        job: GenerateJob,
        on_tokens: Callable[[Any], None] | None = None,
        on_start: Callable[[], None] | None = None,
    ) -> asyncio.Future[Any]:
        metrics.INPUT_TOKENS.observe(len(job.ids))
        jobs = self.model.stages.generator.jobs
        return jobs.submit(job, self._ticket.lane, on_tokens, on_start)

    def _count(self, job: asyncio.Future[Any]) -> None:
        if not job.cancelled():
            self._ticket.advance()

    async def _gate(self, instances: list[Instance]) -> None:
        chars = sum(len(text) for instance in instances for text in instance.fields.values())
        gate = replace(self.plan.gate, is_hasty=True) if chars > EXACT_CHARS else self.plan.gate
        for one in instances:  # one at a time, so that a huge request takes one thread and can stop
            arguments = (one.index, one.fields, one.mentions)
            try:
                if chars <= INLINE_CHARS:
                    one.input = gate.admit(*arguments)
                else:
                    one.input = await asyncio.to_thread(gate.admit, *arguments)
            except RequestError as error:
                one.error = error.copy()
        self._fail_early()

    async def _results(
        self, pool: Pool, jobs: dict[int, list[asyncio.Future[Any]]]
    ) -> dict[int, Any]:
        futures = [future for own in jobs.values() for future in own]
        with metrics.STAGE_SECONDS.labels(pool.stage).time():
            results = iter(await asyncio.gather(*futures, return_exceptions=True))
        return self.sift({index: [next(results) for _ in own] for index, own in jobs.items()})

    def _fail_early(self) -> None:
        errors = [instance.error for instance in self.instances if instance.error]
        if errors and self.plan.handling.on_error == "fail":
            raise combine(errors)


def _error(index: int, result: Any) -> RequestError | None:
    """Raises what is no fault of the instance's."""
    if isinstance(result, PoolClosedError):
        raise NotReadyError("The server is stopping. Try again.")
    if isinstance(result, AbandonedError):
        raise NotReadyError("The server's workers keep being killed or stopped. Try again.")
    if isinstance(result, GuiltyInputError):
        return InputCrashesModelError(
            f"Instance {index} fails in the {result.stage} stage even when it runs "
            f"alone ({result.reason}). Change it before you send it again.",
            [{"instance": index, "stage": result.stage, "reason": result.reason}],
        )
    if isinstance(result, DeadEnd):
        return InvalidRequestError(
            f"Instance {index} has no answer: after {result.after_tokens} token(s), every token is "
            "banned. Loosen the parameters that ban them, such as no_repeat_ngram_size and "
            "min_new_tokens.",
            [{"instance": index, "field": "parameters"}],
        )
    return None
