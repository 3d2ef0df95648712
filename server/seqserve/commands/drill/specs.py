"""Turns a stage's spec into that of the same stage with faults."""

from dataclasses import replace
from pathlib import Path

from seqserve.workers.launcher import StageSpec


def with_faults(spec: StageSpec, folder: Path) -> StageSpec:
    config = {"factory": spec.factory, "config": spec.config, "armed": str(folder / spec.name)}
    return replace(spec, factory="seqserve.stages.faults:FaultyStage", config=config)
