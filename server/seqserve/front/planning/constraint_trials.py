"""Has a helper compile each new constraint before any of the model's workers gets it.

A caller's pattern, schema or grammar can crash or stall its compiler. In a helper, that costs only
its own request. The verdicts are cached for each owner.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from seqserve.contract.generation import Constraint, ModelFacts
from seqserve.contract.lru import LruCache
from seqserve.contract.wire import fingerprint
from seqserve.request.errors import invalid
from seqserve.request.helper_calls import HelperLimitError, call_helper
from seqserve.workers.helpers import Helper, HelperSpec

WORKERS = 4
MAX_SECONDS = 2
MAX_BYTES = 512 << 20
CACHE_BYTES = 4 << 20
VERDICT_BYTES = 2000  # what a verdict and its task count for in the cache
_TOO_COMPLEX = f"is too complex: compiling may take {MAX_SECONDS} s and {MAX_BYTES >> 20} MiB"


class _TrialVerdict(NamedTuple):
    problem: str | None  # what is wrong with the constraint, if anything
    compiled_bytes: int


class ConstraintTrials:
    """Checks constraints for one vocabulary."""

    def __init__(self, facts: ModelFacts, new_helper: Callable[[HelperSpec], Helper]) -> None:
        self.helper = new_helper(
            HelperSpec(
                name="constraints",
                factory="seqserve.constraints.trial:ConstraintChecker",
                arguments={"token_bytes": facts.token_bytes, "size": facts.output_vocabulary},
                workers=WORKERS,
                cpu_seconds=MAX_SECONDS,
                memory_bytes=MAX_BYTES,
            )
        )
        # By owner and fingerprint. It holds tasks, so that a second request joins a running trial.
        self._trials = LruCache[tuple[str, str], asyncio.Task[_TrialVerdict]](CACHE_BYTES)
        self._places = asyncio.Semaphore(WORKERS)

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

    def _on_trial_done(self, key: tuple[str, str], trial: asyncio.Task[_TrialVerdict]) -> None:
        self._places.release()
        if trial.cancelled() or trial.exception():  # there is no verdict to cache
            self._trials.pop(key)

    async def _run_trial(self, constraint: Constraint) -> _TrialVerdict:
        try:
            return _TrialVerdict(*await call_helper(self.helper, "check", **vars(constraint)))
        except HelperLimitError:
            return _TrialVerdict(_TOO_COMPLEX, 0)
