"""The pipeline's third step: each segment goes to the generator as jobs, and gets its answers."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from seqserve.contract.generation import GenerateJob, NewToken
from seqserve.contract.wire import fingerprint
from seqserve.front import metrics
from seqserve.front.admission.forecast import Workload
from seqserve.front.job_errors import result_of
from seqserve.front.model_port import ModelPort
from seqserve.front.review import review_answers
from seqserve.front.state import InstanceState, RequestState
from seqserve.front.stopping import OnTokens, answer_until_stop, submit_until_stop
from seqserve.front.work import ROWS_PER_SENTENCE, ROWS_PER_TOKEN, least_workload, segment_work
from seqserve.port.segment import Answer, Segment
from seqserve.request.errors import RequestError
from seqserve.text.detokenizer import Detokenizer

# The bytes of a request's jobs that may be on their way at once. Each job carries the request's
# choices, constraint and banned phrases.
MAX_JOB_BYTES = 2 << 20
_BYTES_PER_TOKEN_ID = 6  # in JSON

# Is called with a segment and its new tokens, and with no tokens once the segment has its answers.
Watcher = Callable[[Segment, list[NewToken]], object]


async def generate(state: RequestState, watcher: Watcher | None = None) -> None:
    """Give every segment its answers, or its instance an error. Raises RequestError."""
    generation = _Generation(state)
    state.stats.input_tokens[state.model.name] += sum(
        instance.handler.input_tokens for instance in state.live_instances
    )
    began = time.perf_counter()
    try:
        with metrics.STAGE_SECONDS.labels(state.model.name, "generate").time():
            if any(instance.handler.inner_segments for instance in state.live_instances):
                await generation.answer_all(are_inner=True, watcher=None)
            await generation.answer_all(are_inner=False, watcher=watcher)
    finally:
        generation.cancel_jobs()
        if generation.workload.jobs:
            _record_times(state, began, generation.started, time.perf_counter())
    state.raise_instance_errors()


class _Generation:
    """Submits the jobs of one request, and keeps count of its work."""

    def __init__(self, state: RequestState) -> None:
        self.state = state
        self.workload = _forecast_workload(state)
        self.started: float | None = None  # when its first job reached a generator
        handlers = [instance.handler for instance in state.live_instances]
        segments = sum(len(handler.segments) + len(handler.inner_segments) for handler in handlers)
        self._has_repeats = segments * len(state.plan.answers.passes) > self.workload.jobs
        self._shared_jobs: dict[str, asyncio.Future[Any]] = {}  # by their fingerprints

    def cancel_jobs(self) -> None:
        """Give up the jobs that several segments may have waited for."""
        for future in self._shared_jobs.values():
            future.cancel()

    async def answer_all(self, are_inner: bool, watcher: Watcher | None) -> None:
        """Run the segments in order, as many at once as the request has places in the queue."""
        state = self.state
        by_size = max(2, MAX_JOB_BYTES // _job_bytes(state))
        places = asyncio.Semaphore(min(state.ticket.places, by_size))
        try:
            async with asyncio.TaskGroup() as group:
                for instance in state.live_instances:
                    handler = instance.handler
                    for segment in handler.inner_segments if are_inner else handler.segments:
                        await places.acquire()
                        task = group.create_task(self._answer(instance, segment, watcher))
                        task.add_done_callback(lambda _: places.release())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _answer(
        self, instance: InstanceState, segment: Segment, watcher: Watcher | None
    ) -> None:
        on_tokens = partial(watcher, segment) if watcher else None
        port = _SegmentPort(self, instance, segment, on_tokens)
        try:
            answers = await instance.handler.answer(port, segment)
        except RequestError as error:
            instance.fail_or_raise(error)
        else:
            segment.answers = answers and review_answers(instance, segment, answers)
        port.finish()
        if on_tokens and segment.answers:
            on_tokens([])

    def submit(
        self,
        job: GenerateJob,
        on_tokens: OnTokens | None = None,
        stop_at: Detokenizer | None = None,
        port: "_SegmentPort | None" = None,
    ) -> asyncio.Future[Any]:
        """Submit a job, which ends at any stop string of `stop_at`, and return its future.

        The queue takes this job's progress for that of the segment of `port`. A job that is equal
        to an earlier one of the request gets that one's result, unless it is sampled or streamed.
        """
        if not self._has_repeats or on_tokens or job.decoding.do_sample:
            return self._submit(job, on_tokens, stop_at, port)
        key = fingerprint([job, stop_at is None])
        if key not in self._shared_jobs:
            self._shared_jobs[key] = self._submit(job, on_tokens, stop_at, port)
        elif port:
            port.start(is_repeat=True)
        return asyncio.shield(self._shared_jobs[key])

    def _submit(
        self,
        job: GenerateJob,
        on_tokens: OnTokens | None,
        stop_at: Detokenizer | None,
        port: "_SegmentPort | None",
    ) -> asyncio.Future[Any]:
        state, workload = self.state, self.workload
        metrics.INPUT_TOKENS.labels(state.model.name).observe(len(job.ids))
        has_begun = False

        def count_rows(rows: int) -> None:
            nonlocal has_begun
            workload.rows += rows
            if port:
                port.progress(rows if has_begun else rows + ROWS_PER_TOKEN * len(job.ids))
            if not has_begun:
                has_begun = True
                workload.begun_jobs += 1
                workload.begun_tokens += len(job.ids)

        job = replace(
            job,
            stream=bool(on_tokens or stop_at),
            owner=state.constraint_owner,
            constraint_bytes=state.constraint_bytes,
        )
        stages = state.model.stages
        cache = stages.answer_cache
        key = cache.key(state.ticket.caller, stages.shared["generate"].cache_token, job)

        def submit(on_part: OnTokens | None) -> asyncio.Future[Any]:
            if hit := cache.recall(key, on_part if _streams(job) else None):
                metrics.CACHE_HITS.labels(state.model.name).inc()
                if port:
                    port.start(is_repeat=True)
                return hit
            on_start = port.start if port else None
            running = stages.generator.jobs.submit(
                job, state.ticket.lane, on_part, on_start, count_rows, state.request_id
            )
            return cache.remember(key, running)

        return submit_until_stop(submit, stop_at, on_tokens) if stop_at else submit(on_tokens)


class _SegmentPort(ModelPort):
    """The port that a handler gets to answer one segment.

    That segment is streamed, ended at stop strings, and counted in the queue. Any other that the
    handler makes, to try again, is simply run.
    """

    def __init__(
        self,
        generation: _Generation,
        instance: InstanceState,
        segment: Segment,
        on_tokens: OnTokens | None,
    ) -> None:
        super().__init__(instance.plan, instance.index, generation.submit)
        self._generation, self._instance_state = generation, instance
        self._segment, self._on_tokens = segment, on_tokens
        self._ticket = generation.state.ticket
        self._work_left = segment_work(instance, segment)
        # An answer may be longer than its input, so some of its work counts only at its end.
        self._work_at_end = self._work_left / 10

    def start(self, is_repeat: bool = False) -> None:
        """Note that the segment's job has reached a worker, or that it needs none of its own."""
        self._generation.started = self._generation.started or time.perf_counter()
        self._ticket.start()
        if is_repeat:
            self._work_left = 0

    def progress(self, rows: float) -> None:
        """Count work that has been done for the segment."""
        work = max(0.0, min(rows / ROWS_PER_SENTENCE, self._work_left - self._work_at_end))
        self._work_left -= work
        self._ticket.work_done += work

    def finish(self) -> None:
        """Note that the segment has its answers, or its error."""
        self._ticket.work_done += self._work_left
        self._ticket.advance()

    async def generate(self, segment: Segment) -> list[Answer]:
        if segment is not self._segment:
            return await super().generate(segment)
        instance = self._instance_state
        jobs = self._with_seed(
            instance.plan.jobs(segment.input, instance.forced_answers, segment.heads)
        )
        futures = [
            self._generation.submit(
                job, self._on_tokens, self._stop_at(job), self if job is jobs[-1] else None
            )
            for job in jobs
        ]
        try:
            results = [await result_of(future, instance.index) for future in futures]
        finally:
            for future in futures:
                future.cancel()
        outputs = (output for result in results for output in result)
        return [answer_until_stop(output, instance.detokenizer(output)) for output in outputs]

    def _with_seed(self, jobs: list[GenerateJob]) -> list[GenerateJob]:
        """A stream reports one seed, so all its segments are sampled with the first one's."""
        state = self._generation.state
        if state.seed is None and jobs[0].decoding.do_sample:
            state.seed = jobs[0].seed
        elif self._on_tokens and state.seed is not None:
            return [replace(job, drawn_seed=state.seed) for job in jobs]
        return jobs

    def _stop_at(self, job: GenerateJob) -> Detokenizer | None:
        """Return the detokenizer whose stop strings can end this job early, if there are any.

        Only a job of one sequence can end early. The outputs of any other are cut afterwards.
        """
        detokenizer = self._instance_state.detokenizer()
        return detokenizer if detokenizer.stop and _streams(job) else None


def _streams(job: GenerateJob) -> bool:
    """Return whether a worker can send this job's tokens as it makes them."""
    decoding = job.decoding
    return not job.answers and decoding.num_beams == decoding.num_return_sequences == 1


def _forecast_workload(state: RequestState) -> Workload:
    """Return the request's workload. Raises RequestError if it could not end within its deadline.

    The ticket repeats the check as the first jobs show how long the answers really are.
    """
    workload, stages, ticket = least_workload(state), state.model.stages, state.ticket
    if workload.jobs:
        speed, workers = stages.shared["generate"].observer.speed, len(stages.devices)
        ticket.check = lambda: workload.check(speed, workers, ticket.timeout, time.monotonic())
        ticket.check()
    return workload


def _job_bytes(state: RequestState) -> int:
    """Return about how large one of the request's jobs is, apart from its input."""
    decoding, constraint = state.plan.answers.passes[0], state.plan.answers.constraint
    forced = (instance.forced_answers for instance in state.live_instances)
    size = max((len(answers.ids) for answers in forced if answers), default=1)
    size += sum(map(len, decoding.banned or ()))
    size += _BYTES_PER_TOKEN_ID * sum(map(len, decoding.bad_words_ids or ()))
    return size + (len(constraint.text) if constraint else 0)


def _record_times(state: RequestState, began: float, started: float | None, ended: float) -> None:
    """Record the wait in the queue, and the time from the first job's start to the end."""
    left_queue = started or ended
    state.stats.periods.append(("queue", began, left_queue))
    metrics.QUEUE_SECONDS.labels(state.model.name).observe(left_queue - began)
    if started:
        state.stats.periods.append(("generate", started, ended))
