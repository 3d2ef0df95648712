"""The annotate stage's job and result, and the built-in annotators."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import List

from seqserve.contract.mention import Mention
from seqserve.contract.wire import wire


@wire
@dataclass(frozen=True)
class AnnotateJob:
    text: str


# Whoever can send the job can then read its result: importing a type is what puts it on the wire.
AnnotateResult = List[Mention]


@wire
@dataclass(frozen=True)
class AnnotatorFacts:
    checksum: int = 0  # of its weights, so that a new template cannot bring in other ones
    has_kernels: bool = False
    gpus: int = 0
    entities: int | None = field(default=None, compare=False)  # in its catalog


@dataclass(frozen=True)
class AnnotatorKind:
    stage: str  # "module:name" of an AnnotateStage, under seqserve.stages.annotate
    needs: tuple[str, ...] = ()  # settings
    cpu_only: bool = False
    is_light: bool = False  # its worker is busy for microseconds, and takes no share of the CPUs
    is_bootleg: bool = False  # its model is a Bootleg folder, and its catalog an entity_db


ANNOTATORS = {
    "ner": AnnotatorKind("ner:NerStage", ("annotator_model",)),
    "catalog": AnnotatorKind(
        "linking.linker:CatalogStage", ("catalog",), cpu_only=True, is_light=True
    ),
    "bootleg": AnnotatorKind("bootleg.stage:BootlegStage", ("annotator_model",), is_bootleg=True),
    "bootleg-package": AnnotatorKind(
        "bootleg.package:PackageStage",
        ("annotator_model", "bootleg_python"),
        cpu_only=True,
        is_bootleg=True,
    ),
}
CUSTOM = AnnotatorKind("stage:CustomStage")


def annotator_kind(name: str) -> AnnotatorKind | None:
    return None if name == "none" else ANNOTATORS.get(name, CUSTOM)
