"""Compiles each new constraint in a trial process before any worker gets it.

A caller's pattern, schema or grammar can crash or stall its compiler. No other request depends on
the trial process, so nothing is lost if that happens there. Its verdicts are cached for each owner.
"""

import asyncio
import itertools
import json
import os
import sys
from functools import partial
from typing import NamedTuple

from seqserve.contract.generation import Constraint, ModelFacts
from seqserve.contract.lru import LruCache
from seqserve.contract.wire import encode, fingerprint
from seqserve.request.errors import NotReadyError, invalid

MAX_TRIALS_AT_ONCE = 4
CACHE_BYTES = 4 << 20
VERDICT_BYTES = 2000  # what a verdict and its task count for in the cache

_TRIAL_COMMAND = (sys.executable, "-P", "-m", "seqserve.constraints.trial")


class _TrialVerdict(NamedTuple):
    problem: str | None  # what is wrong with the constraint, if anything
    compiled_bytes: int


class ConstraintTrials:
    """Runs one vocabulary's trial process, which starts with the first constraint."""

    def __init__(self, facts: ModelFacts) -> None:
        self._vocabulary = facts.token_bytes, facts.output_vocabulary
        # By owner and fingerprint. It holds tasks, so that a second request joins a running trial.
        self._trials = LruCache[tuple[str, str], asyncio.Task[_TrialVerdict]](CACHE_BYTES)
        self._pending: dict[int, asyncio.Future[_TrialVerdict]] = {}  # by the trial's id
        self._ids = itertools.count()
        self._places = asyncio.Semaphore(MAX_TRIALS_AT_ONCE)
        self._start_lock = asyncio.Lock()
        self._process: asyncio.subprocess.Process | None = None
        self._reader: asyncio.Task[None] | None = None

    async def check(self, constraint: Constraint, owner: str) -> int:
        """Return the constraint's size in bytes once it is compiled. Raises RequestError."""
        key = (owner, fingerprint(constraint))
        trial = self._trials.get(key)
        if trial is None:
            # The wait is outside the task, so that a caller who leaves has queued nothing.
            await self._places.acquire()
            trial = asyncio.create_task(self._run_trial(constraint))
            self._trials.put(key, trial, VERDICT_BYTES)
            trial.add_done_callback(partial(self._on_trial_done, key))
        verdict = await asyncio.shield(trial)
        if verdict.problem:
            raise invalid(f"parameters.{constraint.kind}", verdict.problem.rstrip("."))
        return verdict.compiled_bytes

    async def close(self) -> None:
        """End the trial process, if there is one, by closing its input."""
        if self._process and self._process.stdin and self._reader:
            self._process.stdin.close()
            await self._reader

    def _on_trial_done(self, key: tuple[str, str], trial: asyncio.Task[_TrialVerdict]) -> None:
        self._places.release()
        if trial.cancelled() or trial.exception():  # there is no verdict to cache
            self._trials.pop(key)

    async def _run_trial(self, constraint: Constraint) -> _TrialVerdict:
        async with self._start_lock:
            if not self._reader or self._reader.done():
                await self._start_process()
        trial_id = next(self._ids)
        self._pending[trial_id] = asyncio.get_running_loop().create_future()
        self._send([trial_id, constraint])
        return await self._pending[trial_id]

    async def _start_process(self) -> None:
        self._process = await asyncio.create_subprocess_exec(
            *_TRIAL_COMMAND,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,  # a panic would quote the caller's text
            env=os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)},
        )
        self._reader = asyncio.create_task(self._read_verdicts(self._process))
        self._send(self._vocabulary)

    def _send(self, value: object) -> None:
        if self._process and self._process.stdin and not self._process.stdin.is_closing():
            self._process.stdin.write(encode(value))

    async def _read_verdicts(self, process: asyncio.subprocess.Process) -> None:
        """Deliver verdicts until the process ends, and then fail the trials that have none."""
        assert process.stdout is not None
        async for line in process.stdout:
            trial_id, problem, compiled_bytes = json.loads(line)
            if future := self._pending.pop(trial_id, None):
                future.set_result(_TrialVerdict(problem, compiled_bytes))
        await process.wait()
        while self._pending:
            _, future = self._pending.popitem()
            future.set_exception(
                NotReadyError("The process that checks constraints has ended. Try again.")
            )
