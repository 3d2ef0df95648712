"""Wraps a stage so that it fails on demand, for the drill and for `make gpu-check`.

No setting leads here, so an ordinary server never imports this module. `contract.fault_triggers`
has the two ways to ask for a fault. Most faults happen in an instant, and two of them last: "spin"
keeps a worker stepping with no headway until it is replaced, and "spell" fails every step briefly.
"""

from __future__ import annotations

import ctypes
import os
import sys
import time
from pathlib import Path
from typing import Any, Callable, Collection, NoReturn

from seqserve.contract.devices import ranks
from seqserve.contract.fault_triggers import fault_of, fault_of_seed
from seqserve.contract.messages import RunJob, WorkerMessage
from seqserve.contract.stage import Engine
from seqserve.workers.child import device
from seqserve.workers.child.life import import_object

SPELL_SECONDS = 0.1
SPIN_STEP_SECONDS = 0.01
HANG_SECONDS = 24 * 3600
_PETABYTE = 1 << 50


class FaultyStage:
    """Builds the stage that `with_faults` has put in its config, and wraps that stage's engines."""

    def __init__(self, config: dict[str, Any]) -> None:
        self._stage = import_object(config["factory"])(config["config"])
        self._armed_file = Path(config["armed_file"])
        self.info = self._stage.info
        self.known_good = self._stage.known_good

    def start(self, device_name: str, progress: Callable[[], None]) -> Engine:
        engine = self._stage.start(device_name, progress)
        return _FaultyEngine(engine, device_name, self._armed_file)


class _FaultyEngine:
    """Passes every call on to an engine, and causes any fault that is due after each step."""

    def __init__(self, engine: Engine, device_name: str, armed_file: Path) -> None:
        self.helpers = getattr(engine, "helpers", ())
        self.take_stats = getattr(engine, "take_stats", None)
        self._engine = engine
        self._device = ranks(device_name)[0]
        self._armed_file = armed_file
        self._fault_by_job: dict[int, str | None] = {}
        self._spell_ends_at = 0.0
        self._is_spinning = False
        # A generator gets real NaN in its logits, and has to notice that by itself.
        decoder = getattr(engine, "decoder", None)
        self._has_logits = decoder is not None
        if self._has_logits:
            _inject_nan_logits(decoder)

    @property
    def batch(self) -> Collection[int]:
        return self._engine.batch

    @property
    def headway(self) -> int:
        return self._engine.headway

    def add(self, job: RunJob) -> None:
        self._fault_by_job[job.job] = fault_of(job.payload)
        self._engine.add(job)

    def remove(self, job: int) -> None:
        del self._fault_by_job[job]
        self._engine.remove(job)

    def shrink(self) -> None:
        self._engine.shrink()

    def step(self) -> list[WorkerMessage]:
        if self._is_spinning:
            time.sleep(SPIN_STEP_SECONDS)
            return []
        outputs = self._engine.step()
        armed_fault = self._take_armed_fault()
        if armed_fault == "spin":
            self._is_spinning = True
            return outputs
        if armed_fault == "spell":
            self._spell_ends_at = time.monotonic() + SPELL_SECONDS
        if time.monotonic() < self._spell_ends_at:
            armed_fault = "exception"
        input_faults = [self._fault_by_job[job] for job in self.batch]
        for fault in (armed_fault, *input_faults):
            is_in_logits = fault == "nan" and self._has_logits
            if fault and not is_in_logits:
                _cause_fault(fault, self._device)
        return outputs

    def _take_armed_fault(self) -> str | None:
        try:
            fault = self._armed_file.read_text()
            self._armed_file.unlink()  # of several workers, only one succeeds in this
        except FileNotFoundError:
            return None
        return fault


def _inject_nan_logits(decoder: Any) -> None:
    """Patch a decoder so that it gives NaN logits to each search whose seed asks for them."""
    decode = decoder.decode
    network: Any = decoder.runner.network if hasattr(decoder, "runner") else None
    head: Any = network.head if network else None

    def decode_with_nan(searches: list[Any], *arguments: Any) -> Any:
        def with_nan(values: Any) -> Any:  # [rows of all searches, any width]
            first_row = 0
            for search in searches:
                if fault_of_seed(search.decoding.seed) == "nan":
                    values[first_row : first_row + search.rows] = float("nan")
                first_row += search.rows
            return values

        if type(head).__name__ != "ScreenedHead":
            return with_nan(decode(searches, *arguments))
        # A screened head's logits are not an array, so the NaN goes into its input.
        network.head = lambda hidden: head(with_nan(hidden))
        try:
            return decode(searches, *arguments)
        finally:
            network.head = head

    decoder.decode = decode_with_nan


def _cause_fault(fault: str, device_name: str) -> None:
    torch = sys.modules.get("torch")
    if fault == "segfault":
        ctypes.string_at(0)
    elif fault == "abort":
        os.abort()
    elif fault == "exit":
        os._exit(0)
    elif fault == "hang":
        ctypes.PyDLL(None).sleep(HANG_SECONDS)  # a PyDLL call keeps the GIL
    elif fault == "out_of_memory" and torch:
        torch.empty(_PETABYTE, device=device_name)
    elif fault == "out_of_memory":
        bytearray(_PETABYTE)
    elif fault == "assert" and torch and device_name != "cpu":
        # A lookup past the end of an embedding table is a real device-side assert.
        table = torch.zeros(4, 4, device=device_name)
        torch.embedding(table, torch.tensor([1461], device=device_name)).sum().item()
    elif fault == "assert":
        # A CPU has no context to break, so the worker's check of its device is made to fail.
        device.check = _raise_broken_context
        _raise_broken_context(device_name)
    elif fault == "nan":
        raise FloatingPointError
    else:
        raise IndexError("index out of range")


def _raise_broken_context(device: str) -> NoReturn:
    raise RuntimeError("a stand-in for a device-side assert")
