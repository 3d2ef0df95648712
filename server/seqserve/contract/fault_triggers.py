"""The two ways in which the drill asks for a fault: with an input, or with a file.

Only a stage that is wrapped in `stages.faults` looks for either, so they do nothing to an ordinary
server. An input causes its fault every time it runs, and a file causes its fault once.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from seqserve.contract.annotation import AnnotateJob

# The faults that an input can ask for. A file can also ask for "spin" and "spell".
FAULTS = ("segfault", "abort", "exit", "hang", "assert", "out_of_memory", "exception", "nan")

# An annotator's job asks with the start of its text. A generator's job has no text, so it asks with
# a seed, whose high bits are a mark and whose low bits name the fault.
_TEXT_PREFIX = "drill-fault-"
_SEED_MARK = 0x5EED
_SEED_MARK_SHIFT = 40
_FIRST_SEED = _SEED_MARK << _SEED_MARK_SHIFT


def trigger(stage: str, fault: str, variant: int = 0) -> tuple[str, int]:
    """Return the text and the seed of an input that causes `fault` whenever `stage` runs it.

    Each `variant` is a different input, and so is not refused for an earlier one's quarantine.
    """
    if stage == "annotate":
        return f"{_TEXT_PREFIX}{fault} {variant}", 0
    return "hello", _FIRST_SEED + variant * len(FAULTS) + FAULTS.index(fault)


def arm(folder: Path, stage: str, fault: str) -> Path:
    """Cause `fault` once, in the stage's next step. Returns a file that is deleted at that time."""
    draft = folder / "next"
    draft.write_text(fault)
    return draft.replace(folder / stage)  # a rename, so that no worker reads half a file


def fault_of(payload: Any) -> str | None:
    """Return the fault that a job's payload asks for, if any."""
    if not isinstance(payload, AnnotateJob):
        return fault_of_seed(payload.decoding.seed)
    for fault in FAULTS:
        if payload.text.startswith(_TEXT_PREFIX + fault):
            return fault
    return None


def fault_of_seed(seed: int | None) -> str | None:
    """Return the fault that a generator's seed asks for, if any."""
    if seed is None or seed >> _SEED_MARK_SHIFT != _SEED_MARK:
        return None
    return FAULTS[(seed - _FIRST_SEED) % len(FAULTS)]
