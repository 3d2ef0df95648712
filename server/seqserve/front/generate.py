"""Generate: each piece goes to the generator as jobs, and gets its answers."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

from seqserve.contract.generation import GenerateJob, NewToken, Output
from seqserve.front import metrics
from seqserve.front.admission.forecast import Workload
from seqserve.front.instance import Instance, Piece
from seqserve.front.job_errors import error_of
from seqserve.front.mending import mend
from seqserve.front.state import RequestState
from seqserve.front.stopping import OnTokens, until_stop
from seqserve.translation.overlay import Edit, within

# Of a request's jobs that are on their way at once. Each carries the request's choices or phrases.
JOB_BYTES = 2 << 20

# Gets a piece and its new tokens. Once the piece has its answers, it gets none.
Watcher = Callable[[Piece, list[NewToken]], None]


class _InstanceFailedError(Exception):
    """It has the RequestError, which is the instance's alone."""


async def generate(state: RequestState, watcher: Watcher | None = None) -> None:
    """No more pieces wait at once than the request has places in the queue."""
    jobs = _Jobs(state, watcher)
    places = asyncio.Semaphore(min(state.ticket.places, max(2, JOB_BYTES // _job_bytes(state))))
    state.stats.input_tokens += sum(one.input_tokens for one in state.good)
    began = time.perf_counter()

    async def answer_all(instances: list[Instance]) -> None:
        async with asyncio.TaskGroup() as group:
            for one in instances:
                for piece in one.pieces:
                    await places.acquire()
                    task = group.create_task(jobs.answer(one, piece))
                    task.add_done_callback(lambda _: places.release())

    try:
        with metrics.STAGE_SECONDS.labels(state.model.name, "generate").time():
            await answer_all([one.attributes for one in state.good if one.attributes])
            for one in state.good:
                _take_attributes(one)
            await answer_all(state.good)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    finally:
        if jobs.workload.jobs:
            _note_times(state, began, jobs.started, time.perf_counter())
    state.fail_early()


def _take_attributes(one: Instance) -> None:
    """Their translations go wherever their tags do."""
    if not (inner := one.attributes) or not inner.document or not one.document:
        return
    one.error = inner.error
    patches, terms = one.document.overlay.patches, inner.document.overlay.patches
    inside = set[Edit]()
    for piece in () if inner.error else inner.pieces:
        assert piece.sentence is not None
        span = piece.sentence.start, piece.sentence.end
        inside.update(within(terms, *span))
        patches.append(Edit(*span, piece.answers[0].text))
    patches += (term for term in terms if term not in inside)
    patches.sort()


class _Jobs:
    def __init__(self, state: RequestState, watcher: Watcher | None) -> None:
        self.workload = _weigh(state)
        self.started: float | None = None  # when the first reached a generator
        self._state, self._watcher = state, watcher

    async def answer(self, one: Instance, piece: Piece) -> None:
        """A piece's last job stands for it in the count of work."""
        state, watcher, jobs = self._state, self._watcher, one.plan.jobs(piece.input, one.given)
        if one.needs_alignment(piece.sentence):
            jobs = [replace(job, heads=one.heads) for job in jobs]
        if one is not state.instances[one.index]:
            watcher = None  # it is an attribute's
        if state.seed is None and jobs[0].decoding.do_sample:
            state.seed = jobs[0].seed
        elif watcher and state.seed is not None:  # a stream reports one seed for all its pieces
            jobs = [replace(job, drawn_seed=state.seed) for job in jobs]

        async def outputs(future: Awaitable[Any]) -> list[Output]:
            try:
                result = await future
            except Exception as error:
                result = error
            if refusal := error_of(one.index, result):
                raise _InstanceFailedError(refusal)
            return cast(list[Output], result)

        tell = partial(watcher, piece) if watcher else None
        futures = [self._submit(job, one, tell, job is jobs[-1]) for job in jobs]
        try:
            found = [output for future in futures for output in await outputs(future)]
            await mend(one, piece, found, lambda job: outputs(self._submit(job, None, None, False)))
        except _InstanceFailedError as failure:
            one.error = one.error or failure.args[0]
        finally:
            for future in futures:
                future.cancel()
        state.ticket.advance()
        if watcher and piece.answers:
            watcher(piece, [])

    def _submit(
        self, job: GenerateJob, one: Instance | None, tell: OnTokens | None, counts: bool
    ) -> asyncio.Future[Any]:
        """The job ends at any stop string of `one`."""
        state, load, has_begun = self._state, self.workload, False
        metrics.INPUT_TOKENS.labels(state.model.name).observe(len(job.ids))
        is_single = job.decoding.num_beams == job.decoding.num_return_sequences == 1
        detokenizer = one.detokenizer() if one and is_single and not job.answers else None
        stops = detokenizer and detokenizer.stop

        def count(rows: int) -> None:
            nonlocal has_begun
            load.rows += rows
            if not has_begun:
                has_begun = True
                load.begun_jobs += 1
                load.begun_tokens += len(job.ids)

        extras: dict[str, Any] = {"owner": state.owner, "constraint_bytes": state.constraint_bytes}
        submit = partial(
            state.model.stages.generator.jobs.submit,
            replace(job, stream=bool(tell or stops), **extras),
            state.ticket.lane,
            on_start=self._start if counts else None,
            on_rows=count,
            request_id=state.request_id,
        )
        return until_stop(submit, detokenizer, tell) if detokenizer and stops else submit(tell)

    def _start(self) -> None:
        self.started = self.started or time.perf_counter()
        self._state.ticket.start()


def _weigh(state: RequestState) -> Workload:
    """Refuses a request that could not end in time, now or once its first jobs show that."""
    load, stages, ticket = Workload(), state.model.stages, state.ticket
    for one in state.good:
        for piece in (*one.inner_pieces, *one.pieces):
            passes = (one.plan.fitted(own, piece.input) for own in one.plan.answers.passes)
            rows = [max(p.num_beams, p.num_return_sequences) * p.min_new_tokens for p in passes]
            rows = [one.given.shortest] if one.given else rows
            load.jobs += len(rows)
            load.tokens += len(rows) * len(piece.input.ids)
            load.fewest_rows += sum(rows)
    if load.jobs:
        speed, workers = stages.shared["generate"].observer.speed, len(stages.devices)
        ticket.check = lambda: load.check(speed, workers, ticket.timeout, time.monotonic())
        ticket.check()
    return load


def _job_bytes(state: RequestState) -> int:
    (decoding, *_), constraint = state.plan.answers.passes, state.plan.answers.constraint
    size = max((len(one.given.ids) for one in state.good if one.given), default=1)
    size += sum(map(len, decoding.banned or ())) + (len(constraint.text) if constraint else 0)
    return size + 6 * sum(map(len, decoding.bad_words_ids or ()))


def _note_times(state: RequestState, began: float, started: float | None, ended: float) -> None:
    state.stats.periods.append(("queue", began, started or ended))
    metrics.QUEUE_SECONDS.labels(state.model.name).observe((started or ended) - began)
    if started:
        state.stats.periods.append(("generate", started, ended))
