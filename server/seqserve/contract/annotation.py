"""Defines the annotate stage's job and result, and lists the built-in annotators."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import List, Sequence, Union

from seqserve.contract.errors import ExceptionReport
from seqserve.contract.mention import Mention
from seqserve.contract.wire import wire

UNREADABLE_TYPE = "(unreadable)"  # the type of a mention of words that the tagger cannot read
SUSPECT_TYPE = "(suspect)"  # follows the type of a name that is reported only for redaction


@wire
@dataclass(frozen=True)
class AnnotateJob:
    """Asks a worker for the mentions in one text.

    For redaction the usual mentions are followed by every other that an annotator found, and by
    the words that the tagger cannot read or finds only somewhat likely to be names. These overlap.
    """

    text: str
    is_for_redaction: bool = False


@wire
@dataclass(frozen=True)
class AnnotatorUnavailable:
    """A job's result if the operator's own annotator cannot reach its database or the like."""

    annotator: str
    exception: ExceptionReport


# A type can be decoded only once its module is imported. Importing Mention here ensures that
# whoever can send the job can also read its result.
AnnotateResult = Union[List[Mention], AnnotatorUnavailable]


@wire
@dataclass(frozen=True)
class AnnotatorFacts:
    """What the annotate stage tells the front about itself, once it has loaded."""

    checksum: int = 0  # of its weights, so that a restarted template cannot bring in other ones
    has_kernels: bool = False
    gpus: int = 0
    types: tuple[str, ...] = ()  # that its tagger gives
    entities: int | None = field(default=None, compare=False)  # how many its catalogs hold


@dataclass(frozen=True)
class AnnotatorKind:
    """What the front must know to start one value of the `annotator` setting."""

    stage: str  # "module:name" of an AnnotateStage, under seqserve.stages.annotate
    needs: tuple[str, ...] = ()  # the settings that must be given
    cpu_only: bool = False
    is_light: bool = False  # its worker is busy for microseconds, and takes no share of the CPUs
    is_bootleg: bool = False  # its model is a Bootleg folder, and its catalog an entity_db


ANNOTATORS = {
    "ner": AnnotatorKind("ner:NerStage", needs=("annotator_model",)),
    "catalog": AnnotatorKind(
        "linking.linker:CatalogStage", needs=("catalog",), cpu_only=True, is_light=True
    ),
    "bootleg": AnnotatorKind(
        "bootleg.stage:BootlegStage", needs=("annotator_model",), is_bootleg=True
    ),
    "bootleg-package": AnnotatorKind(
        "bootleg.package:PackageStage",
        needs=("annotator_model", "bootleg_python"),
        cpu_only=True,
        is_bootleg=True,
    ),
}
CUSTOM = AnnotatorKind("stage:CustomStage")  # for the operator's own annotators by themselves


def is_custom(name: str) -> bool:
    """Return whether this is one of the operator's own annotators, named as `module:callable`."""
    return ":" in name


def annotator_kind(names: Sequence[str]) -> AnnotatorKind | None:
    """Return the kind of stage that runs these annotators, or None if there are none."""
    if not names:
        return None
    return next((ANNOTATORS[name] for name in names if not is_custom(name)), CUSTOM)
