"""Run: one request's instances on their way through the gate and the two stages."""

import asyncio
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from seqserve.contract.annotation import AnnotateJob
from seqserve.contract.generation import GenerateJob, NewToken
from seqserve.contract.mention import Mention
from seqserve.front import metrics
from seqserve.front.admission import Ticket
from seqserve.front.instance import Instance, Piece
from seqserve.front.job_errors import error_of
from seqserve.front.loaded_model import LoadedModel
from seqserve.front.stopping import OnTokens, until_stop
from seqserve.request.errors import (
    RequestError,
    RequestTooLargeError,
    combine,
    invalid,
)
from seqserve.request.notes import current_notes
from seqserve.request.request_id import current_request_id
from seqserve.request.schema import Request, of_instance, own_parameters, parse_instance, target_of

INLINE_CHARS = 2000  # a request with more is tokenized on a thread, to keep the event loop free
EXACT_CHARS = 200_000  # in a request with more, a text that is far too long is not counted in full
MOST_PIECES = 50_000  # in a request

# Gets a piece and its new tokens. Once the piece has its results, it gets none.
Watcher = Callable[[Piece, list[NewToken]], None]


class Pipeline:
    """It keeps to the model that it began with."""

    def __init__(self, model: LoadedModel, request: Request, ticket: Ticket) -> None:
        self.model = model
        self.plan = model.plan(request)
        self.instances = [Instance(index, self.plan) for index in range(len(request.instances))]
        self.seed: int | None = None  # of its first sample
        self._ticket = ticket
        self._request_id = current_request_id()
        self._notes = current_notes()
        self._notes.beams = max(one.num_beams for one in self.plan.answers.passes)
        self._started: float | None = None  # when its first job reached a generator
        self._most_tokens = (
            request.parameters.get("max_new_tokens") or request.parameters.get("max_length", 1) - 1
        )
        for instance, sent in zip(self.instances, request.instances, strict=True):
            try:
                self._read(instance, sent)
            except RequestError as error:
                instance.error = error.copy()

    @property
    def good(self) -> list[Instance]:
        return [instance for instance in self.instances if instance.error is None]

    async def prepare(self, needs_mentions: bool = True) -> None:
        """Give each instance its mentions and its ids."""
        choices = await self.model.prepare(self.plan)
        if choices and 0 < self._most_tokens < choices.longest:
            problem = (
                f"has one of {choices.longest} tokens, and max_new_tokens is {self._most_tokens}"
            )
            raise invalid("parameters.choices", problem)
        for one in self.instances:
            one.given = choices
        if self.plan.calibration:
            self.plan.calibration.check(self.plan.answers.passes, self.plan.handling)
        await self._gate(self.good)  # text that is already too long is never annotated
        self._ticket.add_pieces(sum(max(0, len(one.pieces) - 1) for one in self.good))
        if needs_mentions or self.plan.gate.rules.writes_entities:
            await self.annotate()
        if self.plan.gate.rules.writes_entities:
            await self._gate([instance for instance in self.good if instance.mentions])

    async def annotate(self) -> None:
        if pool := self.model.stages.annotator:
            rules, lane = self.plan.gate.rules, self._ticket.lane
            named = [(one, name) for one in self.good if (name := rules.utterance(one.fields))]
            submit = partial(pool.jobs.submit, lane=lane, request_id=self._request_id)
            jobs = [submit(AnnotateJob(one.fields[name])) for one, name in named]
            with metrics.STAGE_SECONDS.labels(pool.stage).time(), self._notes.timing(pool.stage):
                results = await asyncio.gather(*jobs, return_exceptions=True)
            for (one, _), result in zip(named, results, strict=True):
                one.mentions = list(map(self._sure, result)) if isinstance(result, list) else []
            self._sift(zip((one for one, _ in named), results, strict=True))

    async def generate(self, watcher: Watcher | None = None) -> None:
        """No more pieces wait at once than the request has places in the queue."""
        places = asyncio.Semaphore(self._ticket.places)
        jobs: list[tuple[Instance, asyncio.Future[Any]]] = []
        self._notes.input_tokens += sum(one.input_tokens for one in self.good)
        began = time.perf_counter()
        try:
            with metrics.STAGE_SECONDS.labels("generate").time():
                for one in self.good:
                    for piece in one.pieces:
                        await places.acquire()
                        jobs += [(one, job) for job in self._run(one, piece, watcher)]
                        jobs[-1][1].add_done_callback(lambda _: places.release())
                results = await asyncio.gather(*(job for _, job in jobs), return_exceptions=True)
        finally:
            for _, job in jobs:
                job.cancel()
            if jobs:
                self._note_times(began, time.perf_counter())
        self._sift(zip((one for one, _ in jobs), results, strict=True))

    def _note_times(self, began: float, ended: float) -> None:
        self._notes.periods.append(("queue", began, self._started or ended))
        metrics.QUEUE_SECONDS.observe((self._started or ended) - began)
        if self._started:
            self._notes.periods.append(("generate", self._started, ended))

    def _start(self) -> None:
        self._started = self._started or time.perf_counter()
        self._ticket.start()

    def _sure(self, mention: Mention) -> Mention:
        if mention.id and mention.probability < (self.model.settings.min_link_probability or 0):
            return replace(mention, id=None, title=None, types=(), fields=())
        return mention

    def _read(self, instance: Instance, sent: Any) -> None:
        if isinstance(sent, dict) and isinstance(sent.get("id"), str | int | float):
            instance.id = sent["id"]
        planner, most = self.model.planner, self.model.settings.max_input_chars
        instance.fields = parse_instance(instance.index, sent, most, planner.placeholders)
        planner.warn_of_unfilled(instance.fields)
        instance.target = target_of(sent)
        try:
            instance.plan = self.plan.for_instance(own_parameters(sent))
        except RequestError as error:
            raise of_instance(instance.index, error) from None

    def _run(
        self, one: Instance, piece: Piece, watcher: Watcher | None
    ) -> list[asyncio.Future[Any]]:
        """A piece's last job stands for it in the count of work."""
        jobs = one.plan.jobs(piece.input, one.given)
        if self.seed is None and jobs[0].decoding.do_sample:
            self.seed = jobs[0].seed
        elif watcher and self.seed is not None:  # a stream reports one seed for all its pieces
            jobs = [replace(job, drawn_seed=self.seed) for job in jobs]
        piece.results = [[] for _ in jobs]

        def end(number: int, job: asyncio.Future[Any]) -> None:
            if job.cancelled():
                return
            if number == len(jobs) - 1:
                self._ticket.advance()
            if not job.exception() and isinstance(job.result(), list):
                piece.results[number] = job.result()
                if watcher:
                    watcher(piece, [])

        tell = partial(watcher, piece) if watcher else None
        futures = [self._submit(job, tell, job is jobs[-1]) for job in jobs]
        for number, future in enumerate(futures):
            future.add_done_callback(partial(end, number))
        return futures

    def _submit(self, job: GenerateJob, tell: OnTokens | None, counts: bool) -> asyncio.Future[Any]:
        metrics.INPUT_TOKENS.observe(len(job.ids))
        is_single = job.decoding.num_beams == job.decoding.num_return_sequences == 1
        stops = is_single and not job.answers and self.plan.answers.spelling.stop
        submit = partial(
            self.model.stages.generator.jobs.submit,
            replace(job, stream=True) if tell or stops else job,
            self._ticket.lane,
            on_start=self._start if counts else None,
            request_id=self._request_id,
        )
        return until_stop(submit, self.plan.answers.spelling, tell) if stops else submit(tell)

    async def _gate(self, instances: list[Instance]) -> None:
        with self._notes.timing("tokenize"):
            await self._admit(instances)
        self._fail_early()

    async def _admit(self, instances: list[Instance]) -> None:
        chars = sum(
            len(text or "") for one in instances for text in (one.target, *one.fields.values())
        )
        pieces = 0
        for one in instances:  # one at a time, so that a huge request takes one thread and can stop
            try:
                if chars <= INLINE_CHARS:
                    one.admit(False)
                else:
                    await asyncio.to_thread(one.admit, chars > EXACT_CHARS)
            except RequestError as error:
                one.error = error.copy()
            if (pieces := pieces + len(one.pieces)) > MOST_PIECES:
                raise RequestTooLargeError(
                    f"The request splits into over {MOST_PIECES} pieces. Send it in parts.",
                    [{"limit": MOST_PIECES}],
                )

    def _sift(self, results: Iterable[tuple[Instance, Any]]) -> None:
        """A job's failure becomes its instance's error."""
        for instance, result in results:
            instance.error = instance.error or error_of(instance.index, result)
        self._fail_early()

    def _fail_early(self) -> None:
        errors = [instance.error for instance in self.instances if instance.error]
        if errors and self.plan.handling.on_error == "fail":
            raise combine(errors)
