"""Wraps a stage so that it fails on demand. No setting leads here: only the drill's own server."""

from __future__ import annotations

import ctypes
import os
import sys
import time
from pathlib import Path
from typing import Any, Callable, Collection, NoReturn

from seqserve.contract.devices import ranks
from seqserve.contract.fault_triggers import fault_of, fault_of_seed
from seqserve.contract.messages import Message, Run
from seqserve.contract.stage import Engine
from seqserve.workers.child import device
from seqserve.workers.child.life import resolve

_PETABYTE = 1 << 50
SPELL_SECONDS = 0.1


class FaultyStage:
    def __init__(self, config: dict[str, Any]) -> None:
        self._stage = resolve(config["factory"])(config["config"])
        self._armed = Path(config["armed"])
        self.info = self._stage.info
        self.known_good = self._stage.known_good

    def start(self, device_name: str, progress: Callable[[], None]) -> Engine:
        return _FaultyEngine(self._stage.start(device_name, progress), device_name, self._armed)


class _FaultyEngine:
    def __init__(self, engine: Engine, device_name: str, armed: Path) -> None:
        self._engine = engine
        self._device = ranks(device_name)[0]
        self.helpers = getattr(engine, "helpers", ())
        self.take_tally = getattr(engine, "take_tally", lambda: None)
        self._armed = armed
        self._faults: dict[int, str | None] = {}
        self._broken_until = 0.0
        self._is_spinning = False
        self._decoder = getattr(engine, "decoder", None)
        if self._decoder:
            _spoil_logits(self._decoder)

    @property
    def batch(self) -> Collection[int]:
        return self._engine.batch

    @property
    def headway(self) -> int:
        return self._engine.headway

    def add(self, job: Run) -> None:
        self._faults[job.job] = fault_of(job.payload)
        self._engine.add(job)

    def remove(self, job: int) -> None:
        del self._faults[job]
        self._engine.remove(job)

    def shrink(self) -> None:
        self._engine.shrink()

    def step(self) -> list[Message]:
        if self._is_spinning:
            time.sleep(0.01)
            return []
        outputs = self._engine.step()
        if (claimed := self._claim()) == "spin":
            self._is_spinning = True
            return outputs
        if claimed == "spell":
            self._broken_until = time.monotonic() + SPELL_SECONDS
        if time.monotonic() < self._broken_until:
            claimed = "exception"
        for fault in (claimed, *(self._faults[job] for job in self.batch)):
            if fault and not (fault == "nan" and self._decoder):
                _fire(fault, self._device)
        return outputs

    def _claim(self) -> str | None:
        try:
            fault = self._armed.read_text()
            self._armed.unlink()  # of several workers, only one can
        except FileNotFoundError:
            return None
        return fault


def _spoil_logits(decoder: Any) -> None:
    decode = decoder.decode

    def spoilt(searches: list[Any], *network: Any) -> Any:
        logits, row = decode(searches, *network), 0
        for search in searches:
            if fault_of_seed(search.decoding.seed) == "nan":
                logits[row : row + search.rows] = float("nan")
            row += search.rows
        return logits

    decoder.decode = spoilt


def _fire(fault: str, device_name: str) -> None:
    torch = sys.modules.get("torch")
    if fault == "segfault":
        ctypes.string_at(0)
    elif fault == "abort":
        os.abort()
    elif fault == "exit":
        os._exit(0)
    elif fault == "hang":
        ctypes.PyDLL(None).sleep(86400)  # a PyDLL call keeps the GIL
    elif fault == "out_of_memory":
        _ = torch.empty(_PETABYTE, device=device_name) if torch else bytearray(_PETABYTE)
    elif fault == "assert" and torch and device_name != "cpu":
        table = torch.zeros(4, 4, device=device_name)
        torch.embedding(table, torch.tensor([1461], device=device_name)).sum().item()
    elif fault == "assert":
        device.check = _broken_context  # a CPU has no context to break, so this stands in
        _broken_context(device_name)
    elif fault == "nan":
        raise FloatingPointError
    else:
        raise IndexError("index out of range")


def _broken_context(device: str) -> NoReturn:
    raise RuntimeError("a stand-in for a device-side assert")
