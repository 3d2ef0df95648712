"""Keeps one stage's workers alive."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

from seqserve.contract.devices import is_cpu
from seqserve.contract.errors import StartError, one_line
from seqserve.contract.messages import Dying, Progress, Start
from seqserve.workers import linux
from seqserve.workers.cgroup import Cgroup
from seqserve.workers.jobs import Jobs, of_requests
from seqserve.workers.launcher import Launcher, StageSpec
from seqserve.workers.observer import Observer
from seqserve.workers.restart import FIRST_DELAY, RestartPolicy
from seqserve.workers.worker import Slot, Worker

log = logging.getLogger(__name__)

CRASHES_KEPT = 20
STANDBY_ATTEMPTS = 3
FAILED_STARTS_TO_DOUBT = 4  # they take 3.5 s, for which callers had better wait than be refused
SENT_FROM_OUTSIDE = ("SIGHUP", "SIGINT", "SIGKILL", "SIGTERM")  # no input causes these
TEMPLATE_CHECK_SECONDS = 0.5


@dataclass(frozen=True)
class Limits:
    capacity: int = 64  # jobs a worker
    stall_timeout: float = 10.0
    start_timeout: float = 600.0
    max_worker_memory: int | None = None  # None: from the cgroup's limit


class Pool:
    def __init__(
        self,
        spec: StageSpec,
        limits: Limits,
        observer: Observer,
        cgroup: Cgroup,
        on_fatal: Callable[[StartError], None],
    ) -> None:
        self.stage = spec.name
        self.workers: list[Worker] = []
        self.jobs = Jobs(spec.name, limits.capacity, limits.stall_timeout, self.workers, observer)
        self.launcher = Launcher(spec, limits.start_timeout, limits.stall_timeout)
        self.crashes: deque[dict[str, str]] = deque(maxlen=CRASHES_KEPT)
        self.limits = limits
        self.observer = observer
        self.has_started = False
        self._cgroup = cgroup
        self._on_fatal = on_fatal
        self._slots: list[Slot] = []
        self._tasks: list[asyncio.Task[None]] = []
        self._threads = 1

    @property
    def healthy(self) -> bool:
        """A worker serves, or one is on its way and there is no reason to doubt it."""
        return self.has_worker or any(s.failed_starts < FAILED_STARTS_TO_DOUBT for s in self._slots)

    @property
    def has_worker(self) -> bool:
        return any(worker.state == "ready" for worker in self.workers)

    def is_disturbed(self, silence: float) -> bool:
        """Whether it has no worker, or a busy one has said nothing for so many seconds."""
        is_silent = any(max(w.silent_seconds, w.stuck_seconds) > silence for w in self.workers)
        return is_silent or not self.has_worker

    async def load(self) -> Any:
        """Returns what the stage tells the front."""
        try:
            loaded = await self.launcher.load()
        except StartError as error:
            raise StartError(f"Cannot load the {self.stage} stage: {error}") from error
        self.jobs.known_good = loaded.known_good
        return loaded.info

    async def start(self, devices: list[str], threads: int, standby: bool | None = None) -> None:
        """Returns when each device has a worker. A failure now is final: nothing has worked yet.

        `standby` keeps a second, warm worker for each; by default only on a GPU.
        """
        self._threads = threads
        self._slots = [Slot(device) for device in devices]
        for slot in self._slots:
            slot.places += not is_cpu(slot.device) if standby is None else standby
            try:
                worker = await self._launch_first(slot)
            except StartError as error:
                where = f"the {self.stage} worker on {slot.device}"
                raise StartError(f"Cannot start {where}: {error}") from error
            self._run(self._keep(slot, worker))
        for slot in self._slots:
            if slot.places > 1:
                self._run(self._keep(slot, None))
        if self.launcher.template:
            self._run(self._keep_template())
        self.has_started = True

    async def close(self) -> None:
        self.jobs.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        processes = [worker.process for worker in self.workers if worker.process]
        self.workers.clear()
        await asyncio.gather(self.launcher.close(), *(process.end() for process in processes))

    def _run(self, coroutine: Coroutine[Any, Any, None]) -> None:
        def report(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self._on_fatal(StartError(one_line(error)))

        self._tasks.append(asyncio.create_task(coroutine))
        self._tasks[-1].add_done_callback(report)

    async def _keep(self, slot: Slot, worker: Worker | None) -> None:
        """One worker after another. A slot with a standby has two of these."""
        while worker := worker or await self._relaunch(slot):
            await self._serve(worker)
            worker = None

    async def _keep_template(self) -> None:
        policy = RestartPolicy()
        while True:
            try:
                await self.launcher.load()
                policy.started()
                await asyncio.sleep(TEMPLATE_CHECK_SECONDS)
            except StartError as error:
                log.warning("Cannot replace the %s template: %s", self.stage, error)
                await asyncio.sleep(policy.failed(stage_has_worker=True) or 0)

    async def _launch_first(self, slot: Slot) -> Worker:
        """A bad kernel can end the process that tries it, so a second one goes without them."""
        try:
            return await self._launch(slot)
        except StartError as error:
            if is_cpu(slot.device) or self.stage != "generate":
                raise
            slot.fallback = f"It runs on torch's operators, as the first worker failed: {error}"
            return await self._launch(slot)

    async def _launch(self, slot: Slot) -> Worker:
        worker = Worker(slot)
        self.workers.append(worker)
        to_come = max(0, slot.places - sum(one.slot is slot for one in self.workers))
        start = Start(slot.device, self._threads, to_come, slot.pages, slot.fallback)
        try:
            ready = await self.launcher.launch(start, partial(setattr, worker, "process"))
        except BaseException:
            self.workers.remove(worker)
            raise
        worker.state = "standby"
        worker.report, worker.device_bytes = ready, ready.device_bytes
        slot.pages = slot.pages or ready.pages
        if ready.fallback:
            log.warning("The %s worker on %s is slow. %s", self.stage, slot.device, ready.fallback)
        worker.ready_bytes = worker.memory()[1]
        slot.failed_starts = 0
        self._fill(slot)
        return worker

    async def _relaunch(self, slot: Slot) -> Worker | None:
        """None if it would be a standby, and cannot start."""
        policy, as_standby = RestartPolicy(), 0
        while True:
            try:
                return await self._launch(slot)
            except (StartError, OSError) as error:
                if any(w.slot is slot and w.state == "ready" for w in self.workers):
                    if (as_standby := as_standby + 1) == STANDBY_ATTEMPTS:
                        where = f"{self.stage} worker on {slot.device}"
                        log.warning("The %s goes on without a standby: %s.", where, error)
                        return None
                    await asyncio.sleep(FIRST_DELAY * as_standby)
                    continue
                slot.failed_starts += 1
                self.jobs.cannot_start(slot)
                delay = policy.failed(self.has_worker)
                if delay is None:
                    raise StartError(
                        f"No {self.stage} worker could start in {policy.failures} attempts: {error}"
                    ) from error
                log.warning(
                    "A new %s worker did not start: %s. Next try in %g s.", self.stage, error, delay
                )
            await asyncio.sleep(delay)

    def _fill(self, slot: Slot) -> None:
        """If the slot is vacant and a standby is warm, it takes over."""
        workers = {worker.state: worker for worker in self.workers if worker.slot is slot}
        if "ready" in workers or "standby" not in workers:
            return
        workers["standby"].state = "ready"
        if slot.vacant_since is not None:
            seconds = time.monotonic() - slot.vacant_since
            self.observer.recovered(self.stage, seconds)
            log.info(
                "The %s worker %s took over in %.0f ms.",
                self.stage,
                workers["standby"].pid,
                seconds * 1000,
            )
        self.jobs.dispatch()

    async def _serve(self, worker: Worker) -> None:
        """Pass on the worker's messages until it has gone, then see to its jobs and its slot."""
        assert worker.process is not None
        oom_kills = self._oom_kills()
        while message := await worker.process.receive():
            worker.silent_seconds = 0
            if isinstance(message, Progress):
                worker.device_bytes = message.device_bytes
                worker.stuck_seconds = message.stuck_seconds
                self.observer.batch(self.stage, message.batch_size)
                if message.tally:
                    worker.cache_use = message.tally.cache_use
                    self.observer.tally(message.tally)
                    self.jobs.count_rows(message.tally.rows)
            elif isinstance(message, Dying):
                worker.verdict = ("crash", message.cause)
                break  # tearing down a CUDA context is slow, and there is no more to learn
            else:
                self.jobs.handle(worker, message)
        self.workers.remove(worker)
        worker.slot.restarts += 1
        if worker.state == "ready":
            worker.slot.vacant_since = time.monotonic()
        if worker.verdict:
            self._reap(worker, *worker.verdict, outside=worker.is_blameless)
        cause = await worker.process.end()
        if worker.verdict:
            return
        if cause == "SIGKILL" and self._oom_kills() > oom_kills:
            self._reap(worker, "out_of_memory", cause, outside=False)
        else:
            self._reap(worker, "crash", cause, outside=cause in SENT_FROM_OUTSIDE)

    def _oom_kills(self) -> int:
        return self._cgroup.oom_kills() if self._cgroup.memory_limit else linux.oom_kills()

    def _reap(self, worker: Worker, reason: str, cause: str, outside: bool) -> None:
        held = self.jobs.held_by(worker)
        requests = self.jobs.request_ids(held)
        facts = {"stage": self.stage, "reason": reason, "cause": cause, "request_ids": requests}
        log.warning(
            "The %s worker %s on %s ended: %s (%s). It held %d job(s)%s.",
            *(self.stage, worker.pid, worker.slot.device, reason, cause),
            *(len(held), of_requests(requests)),
            extra={"facts": facts},
        )
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        self.crashes.append({"time": now, "stage": self.stage, "reason": reason, "cause": cause})
        self.observer.restarted(self.stage, reason)
        self.jobs.lose(worker, "hang" if reason == "stuck" else reason, outside)
        self._fill(worker.slot)
