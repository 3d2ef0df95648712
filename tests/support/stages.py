"""A stage with no model, whose jobs say how to misbehave. It starts in a moment."""

import fcntl
import os
import threading
import time
from pathlib import Path

from seqserve.contract.messages import Done, Part
from seqserve.workers.child import device as devices

KEPT = []


class Obedient:
    def __init__(self, config):
        self.info = {}
        self.known_good = {}
        self._lock = config.get("room_for_one")
        if config.get("threaded"):
            threading.Thread(target=time.sleep, args=(1000,), daemon=True).start()

    def start(self, device, progress):
        if device != "cpu":
            if not devices.placement.fallback:
                os.abort()  # as a bad kernel might
            devices.report.fallback = devices.placement.fallback
            devices.report.pages = devices.placement.pages or 100 + devices.placement.to_come
        if self._lock:
            fcntl.flock(os.open(self._lock, os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
        return Engine(progress)


class Engine:
    def __init__(self, progress):
        self._progress = progress
        self._jobs = {}
        self._most = 64
        self._is_spoilt = False
        self.batch = []
        self.headway = 0

    def add(self, job):
        self._jobs[job.job] = job.payload

    def remove(self, job):
        del self._jobs[job]

    def shrink(self):
        self._most = len(self.batch) // 2

    def step(self):
        self.batch = list(self._jobs)[: self._most]
        for job in self.batch:
            if self._jobs[job].get("squeezed"):
                devices.others_bytes = lambda _: 1 << 40
                raise MemoryError
            if self._jobs[job].get("spin"):
                return []
            if part := self._jobs[job].pop("part", None):
                return [Part(job, part)]
            self._obey(**self._jobs[job])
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
            time.sleep(1000)
        if crash is not None:
            os.abort()
        if len(self.batch) > fits:
            raise MemoryError
        KEPT.append(b"x" * keep)
        if hold_first and not Path(hold_first).exists():
            Path(hold_first).touch()
            work = 1000
        for _ in range(int(work * 20)):
            time.sleep(0.05)
            self._progress()
