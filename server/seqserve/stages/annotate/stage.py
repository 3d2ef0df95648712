"""Defines the base class of the annotate stages, and the stage for an operator's own annotator."""

from __future__ import annotations

import os
import sys
from abc import ABC, abstractmethod
from typing import Any, Callable

from seqserve.contract.annotation import AnnotateJob, AnnotatorFacts
from seqserve.contract.messages import Run
from seqserve.stages.annotate.engine import AnnotateEngine, Annotator, LinkFunction
from seqserve.workers.child.life import resolve

_WARM_UP_JOB_ID = -1


class AnnotateStage(ABC):
    """A `Stage` that finds mentions.

    A subclass loads what workers share in `__init__`, which runs once in the template. It may set
    `info` and `link` there. Each worker then calls `annotator`.
    """

    known_good = AnnotateJob("hello")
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
        engine = AnnotateEngine(annotator, self.piece_chars, self.margin_chars, self.link)
        engine.add(Run(_WARM_UP_JOB_ID, self.known_good))
        engine.step()
        engine.remove(_WARM_UP_JOB_ID)
        return engine


class CustomStage(AnnotateStage):
    """Runs the operator's own annotator, which the config names as `module:callable`.

    That is imported in each worker, and not in the template, since it may start threads or CUDA.
    """

    piece_chars = None

    def annotator(self, device: str, progress: Callable[[], None]) -> Annotator:
        """Import the callable, from the Python path or the working directory, and call it."""
        sys.path.append(os.getcwd())
        make_annotator = resolve(self.config["annotator"])
        annotator: Annotator = make_annotator(device)
        return annotator
