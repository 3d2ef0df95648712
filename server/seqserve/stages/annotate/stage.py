"""What the annotate stages share, and the one for an operator's own annotator."""

from __future__ import annotations

import os
import sys
from abc import ABC, abstractmethod
from typing import Any, Callable

from seqserve.contract.annotation import AnnotateJob, AnnotatorFacts
from seqserve.contract.messages import Run
from seqserve.stages.annotate.engine import AnnotateEngine, Annotator, Link
from seqserve.workers.child.life import resolve


class AnnotateStage(ABC):
    known_good = AnnotateJob("hello")
    piece_chars: int | None = 1500  # about one window of a BERT
    margin_chars = 150  # of context on each side of a piece

    def __init__(self, config: dict[str, Any]) -> None:
        self.config = config
        self.info = AnnotatorFacts()
        self.link: Link | None = None

    @abstractmethod
    def annotator(self, device: str, progress: Callable[[], None]) -> Annotator: ...

    def start(self, device: str, progress: Callable[[], None]) -> AnnotateEngine:
        engine = AnnotateEngine(
            self.annotator(device, progress), self.piece_chars, self.margin_chars, self.link
        )
        engine.add(Run(-1, self.known_good))
        engine.step()
        engine.remove(-1)
        return engine


class CustomStage(AnnotateStage):
    """Imported in each worker, not in the template: it may start threads or use CUDA."""

    piece_chars = None

    def annotator(self, device: str, progress: Callable[[], None]) -> Annotator:
        sys.path.append(os.getcwd())
        annotator: Annotator = resolve(self.config["annotator"])(device)
        return annotator
