"""Wraps a stage so that it fails on demand. No setting leads here: only the drill's own server."""

from __future__ import annotations

import ctypes
import os
import sys
from pathlib import Path
from typing import Any, Callable, Collection, NoReturn

from seqserve.contract.messages import Message, Run
from seqserve.contract.stage import Engine
from seqserve.workers.child import device
from seqserve.workers.child.life import resolve

FAULTS = ("segfault", "abort", "exit", "hang", "assert", "out_of_memory", "exception", "nan")
_FIRST_SEED = 0x5EED << 40
_PREFIX = "drill-fault-"
_PETABYTE = 1 << 50


def trigger(stage: str, fault: str, variant: int = 0) -> tuple[str, int]:
    """The text and the seed of an input that causes this fault whenever it runs."""
    if stage == "annotate":
        return f"{_PREFIX}{fault} {variant}", 0
    return "hello", _FIRST_SEED + variant * len(FAULTS) + FAULTS.index(fault)


def arm(folder: Path, stage: str, fault: str) -> Path:
    """Cause the fault once, in the stage's next step. The file that this returns is gone then."""
    (folder / "next").write_text(fault)
    return (folder / "next").replace(folder / stage)


def _fault_of_seed(seed: int | None) -> str | None:
    return FAULTS[(seed - _FIRST_SEED) % len(FAULTS)] if seed and seed >> 40 == 0x5EED else None


def _fault_of(payload: Any) -> str | None:
    if isinstance(payload, str):
        return next((fault for fault in FAULTS if payload.startswith(_PREFIX + fault)), None)
    return _fault_of_seed(payload["decoding"].get("seed"))


class FaultyStage:
    def __init__(self, config: dict[str, Any]) -> None:
        self._stage = resolve(config["factory"])(config["config"])
        self._armed = Path(config["armed"])
        self.info = self._stage.info

    def start(self, device_name: str, progress: Callable[[], None]) -> Engine:
        return _FaultyEngine(self._stage.start(device_name, progress), device_name, self._armed)


class _FaultyEngine:
    def __init__(self, engine: Engine, device_name: str, armed: Path) -> None:
        self._engine = engine
        self._device = device_name
        self._armed = armed
        self._faults: dict[int, str | None] = {}
        self._decoder = getattr(engine, "decoder", None)
        if self._decoder:
            _spoil_logits(self._decoder)

    @property
    def batch(self) -> Collection[int]:
        return self._engine.batch

    def add(self, job: Run) -> None:
        self._faults[job.job] = _fault_of(job.payload)
        self._engine.add(job)

    def remove(self, job: int) -> None:
        del self._faults[job]
        self._engine.remove(job)

    def shrink(self) -> None:
        self._engine.shrink()

    def step(self) -> list[Message]:
        outputs = self._engine.step()
        for fault in (self._claim(), *(self._faults[job] for job in self.batch)):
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

    def spoilt(searches: list[Any]) -> Any:
        logits = decode(searches)
        for search, rows in zip(searches, logits.split([s.positions for s in searches])):
            if _fault_of_seed(search.decoding.seed) == "nan":
                rows.fill_(float("nan"))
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
