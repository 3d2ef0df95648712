"""No worker gets a constraint until it has compiled in a process that nobody depends on."""

import asyncio
import itertools
import json
import os
import sys
from functools import partial

from seqserve.contract.generation import Constraint, ModelFacts
from seqserve.contract.lru import Lru
from seqserve.contract.wire import encode, fingerprint
from seqserve.request.errors import NotReadyError, invalid

AT_ONCE = 4
VERDICTS_BYTES, VERDICT_BYTES = 4 << 20, 2000

Verdict = tuple[str | None, int]  # what is wrong with it, and its bytes once compiled


class ConstraintTrials:
    """Its process starts at the first constraint."""

    def __init__(self, facts: ModelFacts) -> None:
        self._vocabulary = facts.written, facts.output_vocabulary
        self._verdicts = Lru[tuple[str, str], asyncio.Task[Verdict]](VERDICTS_BYTES)
        self._waiting: dict[int, asyncio.Future[Verdict]] = {}
        self._numbers = itertools.count()
        self._places = asyncio.Semaphore(AT_ONCE)
        self._starting = asyncio.Lock()
        self._process: asyncio.subprocess.Process | None = None
        self._reader: asyncio.Task[None] | None = None

    async def check(self, constraint: Constraint, owner: str) -> int:
        """Returns its size in bytes. Raises RequestError."""
        key = (owner, fingerprint(constraint))
        if (trial := self._verdicts.get(key)) is None:
            await self._places.acquire()  # here, so that a caller who leaves has queued nothing
            trial = asyncio.create_task(self._try(constraint))
            self._verdicts.put(key, trial, VERDICT_BYTES)
            trial.add_done_callback(partial(self._end, key))
        problem, size = await asyncio.shield(trial)
        if problem:
            raise invalid(f"parameters.{constraint.kind}", problem.rstrip("."))
        return size

    async def close(self) -> None:
        if self._process and self._process.stdin and self._reader:
            self._process.stdin.close()
            await self._reader

    def _end(self, key: tuple[str, str], trial: asyncio.Task[Verdict]) -> None:
        self._places.release()
        if trial.cancelled() or trial.exception():
            self._verdicts.pop(key)

    async def _try(self, constraint: Constraint) -> Verdict:
        async with self._starting:
            if not self._reader or self._reader.done():
                self._process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", "-m", "seqserve.constraints.trial"),
                    stdin=asyncio.subprocess.PIPE,
                    stdout=asyncio.subprocess.PIPE,
                    stderr=asyncio.subprocess.DEVNULL,  # a panic would quote the caller's text
                    env=os.environ
                    | {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)},
                )
                self._reader = asyncio.create_task(self._read(self._process))
                self._send(self._vocabulary)
        number = next(self._numbers)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        self._send([number, constraint])
        return await self._waiting[number]

    def _send(self, value: object) -> None:
        if self._process and self._process.stdin and not self._process.stdin.is_closing():
            self._process.stdin.write(encode(value))

    async def _read(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdout is not None
        async for line in process.stdout:
            number, problem, size = json.loads(line)
            if verdict := self._waiting.pop(number, None):
                verdict.set_result((problem, size))
        await process.wait()
        while self._waiting:
            error = NotReadyError("The process that checks constraints has ended. Try again.")
            self._waiting.popitem()[1].set_exception(error)
