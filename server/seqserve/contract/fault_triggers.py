"""How the drill asks a faulty stage for a fault: by an input, or by a file."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from seqserve.contract.annotation import AnnotateJob

FAULTS = ("segfault", "abort", "exit", "hang", "assert", "out_of_memory", "exception", "nan")
_FIRST_SEED = 0x5EED << 40
_PREFIX = "drill-fault-"


def trigger(stage: str, fault: str, variant: int = 0) -> tuple[str, int]:
    """The text and the seed of an input that causes this fault whenever it runs."""
    if stage == "annotate":
        return f"{_PREFIX}{fault} {variant}", 0
    return "hello", _FIRST_SEED + variant * len(FAULTS) + FAULTS.index(fault)


def arm(folder: Path, stage: str, fault: str) -> Path:
    """Cause the fault once, in the stage's next step. The file that this returns is gone then."""
    (folder / "next").write_text(fault)
    return (folder / "next").replace(folder / stage)


def fault_of_seed(seed: int | None) -> str | None:
    return FAULTS[(seed - _FIRST_SEED) % len(FAULTS)] if seed and seed >> 40 == 0x5EED else None


def fault_of(payload: Any) -> str | None:
    if isinstance(payload, AnnotateJob):
        return next((fault for fault in FAULTS if payload.text.startswith(_PREFIX + fault)), None)
    return fault_of_seed(payload.decoding.seed)
