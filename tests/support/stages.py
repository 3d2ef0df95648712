"""A stage with no model, which starts in a moment and misbehaves as each job tells it to.

A job's payload is a dict, and an empty one simply succeeds. It can have these keys:

    work        seconds to work for, reporting progress
    part        a value to stream before it ends
    keep        bytes to allocate and never free
    fits        the largest batch in which it does not run out of memory
    squeezed    run out of memory, while other processes hold so many bytes of the GPU
    crash       abort the process
    hang        block, with no progress
    spin        go on stepping, with no headway
    spoil       succeed, and make the worker fail every later job
    hold_first  a path. If that file is missing, create it and work until killed.
    name        nothing, except to make the input differ from others

Its result has the worker's `pid` and the size of its `batch`.
"""

import fcntl
import os
import threading
import time
from pathlib import Path

from seqserve.contract.messages import Done, PartialResult
from seqserve.workers.child import device as devices

FOR_EVER = 1000  # seconds
PROGRESS_SECONDS = 0.05
KEPT = []


class Obedient:
    """The config can make it `threaded`, name a lock file that leaves `room_for_one` worker, name
    a file that means it `cannot_start`, or give fields of its report.
    """

    def __init__(self, config):
        self.info = {}
        self.known_good = {}
        self._report = {key: config[key] for key in config.keys() & vars(devices.report).keys()}
        self._lock_file = config.get("room_for_one")
        self._obstacle = config.get("cannot_start")
        if config.get("threaded"):
            threading.Thread(target=time.sleep, args=(FOR_EVER,), daemon=True).start()

    def start(self, device, progress):
        if self._obstacle and Path(self._obstacle).exists():
            raise RuntimeError
        if self._report:
            vars(devices.report).update(self._report)
        elif device != "cpu":
            if not devices.placement.fallback:
                os.abort()  # as a bad kernel might
            devices.report.fallback = devices.placement.fallback
            devices.report.cache_blocks = (
                devices.placement.cache_blocks or 100 + devices.placement.workers_to_come
            )
        if self._lock_file:
            fcntl.flock(os.open(self._lock_file, os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
        return ObedientEngine(progress)


class ObedientEngine:
    def __init__(self, progress):
        self._progress = progress
        self._payloads = {}
        self._max_batch = 64
        self._is_spoilt = False
        self.batch = []
        self.headway = 0

    def add(self, job):
        self._payloads[job.job] = job.payload

    def remove(self, job):
        del self._payloads[job]

    def shrink(self):
        self._max_batch = len(self.batch) // 2

    def step(self):
        self.batch = list(self._payloads)[: self._max_batch]
        for job in self.batch:
            payload = self._payloads[job]
            if held := payload.get("squeezed"):
                devices.others_bytes = lambda _, held=held: held
                raise MemoryError
            if payload.get("spin"):
                time.sleep(0.01)  # only the time inside a step counts as stuck
                return []
            if part := payload.pop("part", None):
                return [PartialResult(job, part)]
            self._obey(**payload)
        return [Done(job, {"pid": os.getpid(), "batch": len(self.batch)}) for job in self.batch]

    def _obey(
        self,
        crash=None,
        work=0,
        keep=0,
        fits=64,
        hold_first=None,
        name=None,
        spoil=False,
        hang=None,
    ):
        if self._is_spoilt:
            raise RuntimeError
        self._is_spoilt = spoil
        if hang is not None:
            time.sleep(FOR_EVER)
        if crash is not None:
            os.abort()
        if len(self.batch) > fits:
            raise MemoryError
        KEPT.append(b"x" * keep)
        if hold_first and not Path(hold_first).exists():
            Path(hold_first).touch()
            work = FOR_EVER
        for _ in range(round(work / PROGRESS_SECONDS)):
            time.sleep(PROGRESS_SECONDS)
            self._progress()
