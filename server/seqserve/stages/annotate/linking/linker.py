"""Chooses among a text's readings. Each is a softmax over its candidates and `none of them`."""

import json
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from seqserve.catalog.entity import Catalog, Entity
from seqserve.catalog.sources import open_catalog
from seqserve.contract.annotation import AnnotatorFacts
from seqserve.contract.mention import Mention
from seqserve.stages.annotate.engine import Annotator
from seqserve.stages.annotate.linking import short_names, spelling
from seqserve.stages.annotate.linking.evidence import Evidence, weigh
from seqserve.stages.annotate.linking.profile import Profile
from seqserve.stages.annotate.linking.readings import Document, Finder, Reading
from seqserve.stages.annotate.matches import without_overlaps
from seqserve.stages.annotate.stage import AnnotateStage

WEIGHTS = Path(__file__).with_name("weights.json")
MIN_CHANCE = 0.35  # of a link to an encyclopedia, unless a setting says otherwise
A_WORD_LONGER = 0.2  # is worth so much chance, between readings that overlap


class Choice(NamedTuple):
    reading: Reading
    entity: Entity
    chance: float
    of_any: float  # that it is one of its candidates at all


class Linker:
    def __init__(self, catalog: Catalog, tagger: Any = None, least: float | None = None) -> None:
        self.catalog = catalog
        self.weights: Evidence = json.loads(WEIGHTS.read_text())["tagger" if tagger else "alone"]
        self._has_tagger = tagger is not None
        self._least = least
        self.profile = Profile(catalog, tagger and tagger.annotate)
        self.finder = Finder(catalog, self.profile.is_encyclopedia)

    def link(self, text: str, tags: list[Mention]) -> list[Mention]:
        tags = [replace(tag, end=spelling.with_last_dot(text, tag.end)) for tag in tags]
        document = Document(text, tags if self._has_tagger else None)
        readings = self.finder.readings(document)
        return self.choose(
            document, [(one, weigh(document, one, self.profile)) for one in readings]
        )

    def choose(
        self, document: Document, weighed: list[tuple[Reading, list[Evidence]]]
    ) -> list[Mention]:
        choices = [self._best(reading, evidence) for reading, evidence in weighed]
        choices.sort(key=lambda one: -one.of_any - A_WORD_LONGER * len(one.reading.content))
        linked = [_linked(one) for one in choices if self._is_sure(one)]
        doubted = [
            Mention(one.reading.start, one.reading.end, probability=one.of_any)
            for one in choices
            if one.of_any > 0.5
        ]
        found = without_overlaps(
            [*linked, *(document.tags or ()), *doubted], lambda one: range(one.start, one.end)
        )
        return short_names.resolve(document, found, {one.entity.id: one.entity for one in choices})

    def _best(self, reading: Reading, evidence: list[Evidence]) -> Choice:
        odds = []
        for own in evidence:
            score = sum(self.weights.get(name, 0) * value for name, value in own.items())
            score += 0 if self.profile.is_encyclopedia else self._head_start(own)
            odds.append(math.exp(min(score, 50)))
        best, total = max(range(len(odds)), key=odds.__getitem__), 1 + sum(odds)
        return Choice(reading, reading.candidates[best].entity, odds[best] / total, 1 - 1 / total)

    def _head_start(self, evidence: Evidence) -> float:
        """For a team's own table, which is about its texts, and the more so the smaller it is.

        The weights are an encyclopedia's, where most words are some entity's name by chance.
        """
        own = Counter(evidence)
        if own["inside_tag"] or own["fragment"] or (own["type_differs"] and own["person_differs"]):
            return -2
        doubt = max(own["type_differs"], own["lower_case"] / 2)
        if not own["words"] and self._has_tagger and not own["tagged"]:  # one word, passed over
            doubt = max(doubt, own["ordinary_uncapitalised"] > 0, own["short"] * own["ordinary"])
        if not own["words"] and not own["acronym"]:
            doubt = max(doubt, own["ordinary"] * own["as_written"])
        most = 2 + max(0, math.log(30_000 / max(1, len(self.catalog)))) / 2
        return most * (1 - doubt) - self.weights["acronym"] * own["acronym"]  # its codes are meant

    def _is_sure(self, choice: Choice) -> bool:
        if self._least is not None:
            return choice.chance >= self._least
        return choice.chance >= MIN_CHANCE if self.profile.is_encyclopedia else choice.of_any > 0.5


def _linked(choice: Choice) -> Mention:
    entity, reading = choice.entity, choice.reading
    about = (entity.id, entity.title, entity.types)
    return Mention(reading.start, reading.end, *about, choice.chance, tuple(entity.fields.items()))


def open_linker(config: dict[str, Any], tagger: Any = None) -> Linker:
    catalog = open_catalog(
        Path(config["catalog"]), config.get("catalog_columns"), config.get("encoding")
    )
    return Linker(catalog, tagger, config.get("min_link_probability"))


class CatalogStage(AnnotateStage):
    """With no tagger, there is nothing to do before linking."""

    piece_chars = None

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        linker = open_linker(config)
        self.link, self.info = linker.link, AnnotatorFacts(entities=len(linker.catalog))

    def annotator(self, device: str, progress: Callable[[], None]) -> Annotator:
        return self

    def annotate(self, texts: list[str]) -> list[list[Mention]]:
        return [[] for _ in texts]
