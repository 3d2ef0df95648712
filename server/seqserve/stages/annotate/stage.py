"""Defines the base class of the annotate stages, and the stage for the operator's own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Callable

from seqserve.contract.annotation import AnnotateJob, AnnotatorFacts
from seqserve.contract.mention import Mention
from seqserve.contract.messages import RunJob
from seqserve.stages.annotate.annotator import Annotator
from seqserve.stages.annotate.custom import KNOWN_GOOD_TEXT, AnnotatorChain
from seqserve.stages.annotate.engine import AnnotateEngine, LinkFunction

_WARM_UP_JOB_ID = -1


class AnnotateStage(ABC):
    """A `Stage` that finds mentions.

    A subclass loads what workers share in `__init__`, which runs once in the template. It may set
    `info` and `link` there. Each worker then calls `annotator`.
    """

    known_good = AnnotateJob(KNOWN_GOOD_TEXT)
    piece_chars: int | None = 1500  # about one window of a BERT. With None, no text is cut.
    margin_chars = 150  # of context on each side of a piece

    def __init__(self, config: dict[str, Any]) -> None:
        self.config = config
        self.info = AnnotatorFacts()
        self.link: LinkFunction | None = None

    @abstractmethod
    def annotator(self, device: str, progress: Callable[[], None]) -> Annotator:
        """Return this worker's annotator. Slow work must call `progress`, or it counts as hung."""

    def start(self, device: str, progress: Callable[[], None]) -> AnnotateEngine:
        """Return this worker's engine, once it has annotated a text."""
        annotator = self.annotator(device, progress)
        names = self.config.get("annotators")  # only if one of them is the operator's own
        chain = AnnotatorChain(names, device, progress) if names else None
        engine = AnnotateEngine(annotator, self.piece_chars, self.margin_chars, self.link, chain)
        engine.add(RunJob(_WARM_UP_JOB_ID, self.known_good))
        engine.step()
        engine.remove(_WARM_UP_JOB_ID)
        return engine


class CustomStage(AnnotateStage):
    """The stage for the operator's own annotators, when no built-in one runs beside them."""

    piece_chars = None

    def annotator(self, device: str, progress: Callable[[], None]) -> Annotator:
        """Return the stage itself, which stands in for a built-in annotator."""
        return self

    def annotate(self, texts: list[str]) -> list[list[Mention]]:
        """Return no mentions. The engine then runs the operator's annotators."""
        return [[] for _ in texts]
