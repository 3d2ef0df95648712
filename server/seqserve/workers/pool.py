"""Keeps one stage's workers alive.

A pool has a slot for each of its devices. A task for each slot reads its worker's messages until
that worker has gone, has its jobs replayed, and launches the next worker. A slot with a standby has
two such tasks, and whichever worker is warm takes over. One more task keeps the template alive.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from seqserve.contract.devices import is_cpu
from seqserve.contract.errors import StartError, one_line
from seqserve.contract.messages import Dying, Progress, Start
from seqserve.workers import linux
from seqserve.workers.cgroup import Cgroup
from seqserve.workers.jobs import Jobs, describe_requests
from seqserve.workers.launcher import Launcher, StageSpec
from seqserve.workers.observer import PoolObserver
from seqserve.workers.process import Process
from seqserve.workers.restart import RestartPolicy
from seqserve.workers.shortage import ShortageError
from seqserve.workers.worker import Death, Slot, Worker

log = logging.getLogger(__name__)

CRASHES_KEPT = 20
# So many failed starts take 3.5 s, for which callers had better wait than be refused.
FAILED_STARTS_UNTIL_UNHEALTHY = 4
OUTSIDE_SIGNALS = ("SIGHUP", "SIGINT", "SIGKILL", "SIGTERM")  # no input causes these
TEMPLATE_CHECK_SECONDS = 0.5
CACHE_BLOCKS_PER_JOB = 192  # a typical input and answer
MAX_JOBS_PER_WORKER = 512  # the rows of the largest CUDA graph


@dataclass(frozen=True)
class PoolLimits:
    """The settings that a pool and its supervisor enforce. The timeouts are in seconds."""

    jobs_per_worker: int = 64
    follows_cache: bool = False  # a worker that plans a large cache takes more jobs than that
    stall_timeout: float = 10.0
    start_timeout: float = 600.0
    max_worker_memory: int | None = None  # bytes of growth. None derives it from the cgroup.
    logs_exception_messages: bool = False
    is_helper: bool = False  # its workers limit each job's CPU time themselves


class Pool:
    """One stage's workers. Call `load` and then `start`, and submit work to `jobs`."""

    def __init__(
        self,
        spec: StageSpec,
        limits: PoolLimits,
        observer: PoolObserver,
        cgroup: Cgroup,
        on_fatal: Callable[[StartError], None],
    ) -> None:
        self.stage = spec.name
        self.limits = limits
        self.observer = observer
        self.workers: list[Worker] = []  # starting, standing by or ready
        self.jobs = Jobs(
            spec.name,
            limits.jobs_per_worker,
            limits.stall_timeout,
            self.workers,
            observer,
            limits.logs_exception_messages,
        )
        self.launcher = Launcher(spec, limits.start_timeout, limits.stall_timeout)
        self.crashes: deque[dict[str, str]] = deque(maxlen=CRASHES_KEPT)  # as /status shows them
        self.has_started = False
        self.start_failure = ""  # a clause for callers, while it is not healthy
        self._has_gpu_kernels = spec.has_gpu_kernels
        self._cgroup = cgroup
        self._on_fatal = on_fatal
        self._slots: list[Slot] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._threads = 1

    @property
    def is_healthy(self) -> bool:
        """Whether a worker is serving, or some slot has had only a few failed starts in a row."""
        return self.has_ready_worker or any(
            slot.failed_starts < FAILED_STARTS_UNTIL_UNHEALTHY for slot in self._slots
        )

    @property
    def has_ready_worker(self) -> bool:
        return any(worker.state == "ready" for worker in self.workers)

    @property
    def missing_standbys(self) -> int:
        """How many of its slots have a standby that failed to start."""
        return sum(slot.lacks_standby for slot in self._slots)

    def is_disturbed(self, silence: float) -> bool:
        """Return whether no worker is ready, or one has been silent or stuck for `silence` s."""
        return not self.has_ready_worker or any(
            max(worker.silent_seconds, worker.stuck_seconds) > silence for worker in self.workers
        )

    async def load(self) -> Any:
        """Load the template, and return the stage's `info`. Raises StartError."""
        try:
            loaded = await self.launcher.load()
        except StartError as error:
            raise StartError(f"Cannot load the {self.stage} stage: {error}") from error
        self.jobs.known_good = loaded.known_good
        return loaded.info

    async def start(self, devices: list[str], threads: int, standby: bool | None = None) -> None:
        """Start a worker on each device, and keep it replaced from then on.

        `standby` keeps a second, warm worker on each device. By default only a GPU has one. A
        failure here raises StartError and is not retried, since nothing has worked yet.
        """
        self._threads = threads
        self._slots = [
            Slot(device, has_standby=not is_cpu(device) if standby is None else standby)
            for device in devices
        ]
        for slot in self._slots:
            try:
                worker = await self._launch_first(slot)
            except StartError as error:
                raise StartError(
                    f"Cannot start the {self.stage} worker on {slot.device}: {error}"
                ) from error
            if slot.has_standby and not worker.report.has_room_for_standby:
                slot.has_standby = False
                log.warning("%s has no room for a standby %s worker.", slot.device, self.stage)
            self._spawn(self._keep_worker(slot, worker))
        if self.limits.follows_cache:
            fitting = min(slot.cache_blocks for slot in self._slots) // CACHE_BLOCKS_PER_JOB
            jobs = max(self.limits.jobs_per_worker, min(fitting, MAX_JOBS_PER_WORKER))
            self.jobs.jobs_per_worker = jobs
        for slot in self._slots:
            if slot.has_standby:
                self._spawn(self._keep_worker(slot, None))
        if self.launcher.template:
            self._spawn(self._keep_template())
        self.has_started = True

    async def close(self) -> None:
        """Fail every job, and end the workers and the template."""
        self.jobs.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        processes = [worker.process for worker in self.workers if worker.process]
        self.workers.clear()
        await asyncio.gather(self.launcher.close(), *(process.end() for process in processes))

    # The tasks that run for as long as the pool does

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Run a task that `close` cancels, and whose failure is fatal to the pool."""

        def report_failure(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self._on_fatal(StartError(one_line(error)))

        task = asyncio.create_task(coroutine)
        task.add_done_callback(report_failure)
        self._tasks.append(task)

    async def _keep_worker(self, slot: Slot, worker: Worker | None) -> None:
        """Serve one worker after another in a slot, beginning with `worker` if it is given."""
        while True:
            await self._serve(worker or await self._launch_with_retries(slot))
            worker = None

    async def _keep_template(self) -> None:
        """Replace a template that dies, so that one is ready by the time a worker is needed."""
        policy = RestartPolicy()
        while True:
            try:
                await self.launcher.load()
                policy.started()
                await asyncio.sleep(TEMPLATE_CHECK_SECONDS)
            except StartError as error:
                log.warning("Cannot replace the %s template: %s", self.stage, error)
                delay = policy.failed(may_give_up=False)
                assert delay is not None
                await asyncio.sleep(delay)

    # Starting workers

    async def _launch_first(self, slot: Slot) -> Worker:
        """Launch a slot's first worker, and try again without the GPU kernels if it fails.

        A bad kernel can end the process that tries it, so that process cannot fall back by itself.
        """
        try:
            return await self._launch(slot)
        except StartError as error:
            if is_cpu(slot.device) or not self._has_gpu_kernels:
                raise
            slot.fallback = f"It runs on torch's operators, as the first worker failed: {error}"
            return await self._launch(slot)

    async def _launch_with_retries(self, slot: Slot) -> Worker:
        """Launch a worker, with a longer pause after each failure.

        Raises StartError if the restart policy gives up, which it never does for a standby.
        """
        policy, standby_policy = RestartPolicy(), RestartPolicy()
        while True:
            try:
                return await self._launch(slot)
            except (StartError, OSError) as error:
                if any(worker.state == "ready" for worker in self._workers_in(slot)):
                    delay = self._note_failed_standby(slot, standby_policy, error)
                else:
                    delay = self._note_failed_start(slot, policy, error)
            await asyncio.sleep(delay)

    def _note_failed_standby(self, slot: Slot, policy: RestartPolicy, error: Exception) -> float:
        """Return the seconds until the next attempt at a standby."""
        slot.lacks_standby = True
        delay = policy.failed(may_give_up=False)
        assert delay is not None
        place = f"{self.stage} worker on {slot.device}"
        log.warning("The %s goes on without a standby: %s. Next try in %g s.", place, error, delay)
        return delay

    def _note_failed_start(self, slot: Slot, policy: RestartPolicy, error: Exception) -> float:
        """Return the seconds until a vacant slot's next attempt, or raise StartError to give up."""
        slot.failed_starts += 1
        self.jobs.cannot_start(slot)
        is_shortage = isinstance(error, ShortageError)
        if not self.is_healthy:  # other causes may quote a path, and are only for the log
            reason = str(error) if is_shortage else "the server's log says why"
            self.start_failure = f"no {self.stage} worker can start: {reason}"
            self.jobs.refuse_for_now(self.start_failure)
        # A shortage may pass, and a new server would meet it too.
        delay = policy.failed(may_give_up=not self.has_ready_worker and not is_shortage)
        if delay is None:
            raise StartError(
                f"No {self.stage} worker could start in {policy.failures} attempts: {error}"
            ) from error
        log.warning(
            "A new %s worker did not start: %s. Next try in %g s.", self.stage, error, delay
        )
        return delay

    async def _launch(self, slot: Slot) -> Worker:
        """Start a worker. It serves at once if its slot is vacant, and otherwise stands by."""
        worker = Worker(slot)
        self.workers.append(worker)

        def attach(process: Process) -> None:
            worker.process = process

        wanted = 2 if slot.has_standby else 1
        start = Start(
            slot.device,
            self._threads,
            workers_to_come=max(0, wanted - len(self._workers_in(slot))),
            cache_blocks=slot.cache_blocks,
            fallback=slot.fallback,
        )
        try:
            ready = await self.launcher.launch(start, on_process=attach)
        except BaseException:
            self.workers.remove(worker)
            raise
        worker.state = "standby"
        worker.report = ready
        worker.device_bytes = ready.device_bytes
        worker.initial_resident_bytes, worker.initial_bytes = worker.memory()
        if ready.fallback:
            log.warning("The %s worker on %s is slow. %s", self.stage, slot.device, ready.fallback)
        slot.cache_blocks = slot.cache_blocks or ready.cache_blocks
        slot.failed_starts, self.start_failure = 0, ""
        self.jobs.refuse_for_now("")
        slot.lacks_standby &= len(self._workers_in(slot)) < wanted
        self._promote_standby(slot)
        return worker

    def _promote_standby(self, slot: Slot) -> None:
        """Let a warm standby take over, if the slot is vacant and has one."""
        by_state = {worker.state: worker for worker in self._workers_in(slot)}
        if "ready" in by_state or "standby" not in by_state:
            return
        worker = by_state["standby"]
        worker.state = "ready"
        if slot.vacant_since is not None:
            seconds = time.monotonic() - slot.vacant_since
            self.observer.on_recovery(self.stage, seconds)
            log.info(
                "The %s worker %s took over in %.0f ms.", self.stage, worker.pid, seconds * 1000
            )
        self.jobs.schedule_dispatch()

    def _workers_in(self, slot: Slot) -> list[Worker]:
        return [worker for worker in self.workers if worker.slot is slot]

    # A worker's messages, and its death

    async def _serve(self, worker: Worker) -> None:
        """Pass on a worker's messages until it has gone, and then see to its jobs and its slot."""
        process = worker.process
        assert process is not None
        oom_kills_before = self._oom_kills()
        while message := await process.receive():
            worker.silent_seconds = 0
            if isinstance(message, Progress):
                self._on_progress(worker, message)
            elif isinstance(message, Dying):
                is_blameless = worker.death is not None and worker.death.is_blameless
                worker.death = Death("crash", message.cause, is_blameless, message.exception)
                break  # tearing down a CUDA context is slow, and there is no more to learn
            else:
                self.jobs.handle(worker, message)

        self.workers.remove(worker)
        worker.slot.restarts += 1
        if worker.state == "ready":
            worker.slot.vacant_since = time.monotonic()
        if worker.death:  # the cause is known, so its jobs need not wait for its exit
            self._on_death(worker, worker.death)
            await process.end()
            return
        cause = await process.end()
        if cause == "SIGKILL" and self._oom_kills() > oom_kills_before:
            is_blameless = not worker.has_passed_its_share()
            self._on_death(worker, Death("out_of_memory", cause, is_blameless))
        elif cause == "SIGPROF" and self.limits.is_helper:
            self._on_death(worker, Death("over_limit", "its job used up its CPU time", True))
        else:
            self._on_death(worker, Death("crash", cause, is_blameless=cause in OUTSIDE_SIGNALS))

    def _on_progress(self, worker: Worker, progress: Progress) -> None:
        worker.device_bytes = progress.device_bytes
        worker.stuck_seconds = progress.stuck_seconds
        self.observer.on_batch(self.stage, progress.batch_size)
        if progress.stats:
            worker.cache_use = progress.stats.cache_use
            self.observer.on_stats(progress.stats)
            self.jobs.count_rows(progress.stats.rows)

    def _on_death(self, worker: Worker, death: Death) -> None:
        """Report a death, have the worker's jobs replayed, and let any standby take over."""
        held = self.jobs.held_by(worker)
        request_ids = self.jobs.request_ids(held)
        facts = {"stage": self.stage, "reason": death.reason, "cause": death.cause}
        log.warning(
            "The %s worker %s on %s ended: %s (%s). It held %d job(s)%s.%s",
            self.stage,
            worker.pid,
            worker.slot.device,
            death.reason,
            death.cause,
            len(held),
            describe_requests(request_ids),
            self.jobs.describe_raised(death.exception),
            extra={"facts": {**facts, "request_ids": request_ids}},
        )
        self.crashes.append({"time": datetime.now(UTC).isoformat(timespec="milliseconds"), **facts})
        self.observer.on_restart(self.stage, death.reason)
        self.jobs.lose(worker, death)
        self._promote_standby(worker.slot)

    def _oom_kills(self) -> int:
        """Count the kernel's kills for memory: in the container if it has a limit, or else all."""
        return self._cgroup.oom_kills() if self._cgroup.memory_limit else linux.oom_kills()
