"""Chooses among a text's readings. Each is a softmax over its candidates and `none of them`."""

import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from seqserve.catalog.entity import Catalog, Entity
from seqserve.catalog.sources import open_catalog
from seqserve.contract.annotation import AnnotatorFacts
from seqserve.contract.mention import Mention
from seqserve.stages.annotate.engine import Annotator
from seqserve.stages.annotate.linking import short_names
from seqserve.stages.annotate.linking.embedder import Embedder
from seqserve.stages.annotate.linking.evidence import Weighed, weigh
from seqserve.stages.annotate.linking.profile import Profile
from seqserve.stages.annotate.linking.readings import Document, Finder, Reading, link_to
from seqserve.stages.annotate.linking.rules import Rules
from seqserve.stages.annotate.linking.surface import Evidence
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
    is_sure: bool
    catalog: str


class Source:
    """One catalog, with the weights that suit it."""

    def __init__(
        self,
        name: str,
        catalog: Catalog,
        tagger: Any,
        least: float | None,
        embedder: Embedder | None = None,
    ) -> None:
        self.name, self.catalog, self._least, self._embedder = name, catalog, least, embedder
        self.profile = Profile(catalog, tagger and tagger.annotate)
        self.finder = Finder(catalog, self.profile.is_encyclopedia)
        table = "encyclopedia" if self.profile.is_encyclopedia else "own table"
        self.case = f"{table}, {'tagger' if tagger else 'alone'}"
        self.weights: dict[str, Evidence] = json.loads(WEIGHTS.read_text())  # by `case_of`

    def weigh(self, document: Document) -> list[Weighed]:
        weighed = weigh(document, self.finder.readings(document), self.profile)
        if embedder := self._embedder:
            embedder.compare(document, weighed, self.catalog.embedded_by == embedder.checksum)
        return weighed

    def case_of(self, evidence: list[Evidence]) -> str:
        return self.case + ", link_model" * ("similarity" in evidence[0])

    def choose(self, reading: Reading, evidence: list[Evidence]) -> Choice:
        weights = self.weights[self.case_of(evidence)]
        scores = (sum(weights.get(n, 0) * value for n, value in own.items()) for own in evidence)
        odds = [math.exp(min(score, 50)) for score in scores]
        best, total = max(range(len(odds)), key=odds.__getitem__), 1 + sum(odds)
        chance, of_any = odds[best] / total, 1 - 1 / total
        if self._least is not None or self.profile.is_encyclopedia:
            is_sure = chance >= (MIN_CHANCE if self._least is None else self._least)
        else:
            is_sure = of_any > 0.5
        return Choice(reading, reading.candidates[best].entity, chance, of_any, is_sure, self.name)


class Linker:
    def __init__(
        self,
        catalogs: Catalog | Mapping[str, Catalog],
        tagger: Any = None,
        least: float | None = None,
        rules: Rules | None = None,
        embedder: Embedder | None = None,
    ) -> None:
        named = catalogs if isinstance(catalogs, Mapping) else {"": catalogs}
        self.sources = [Source(name, own, tagger, least, embedder) for name, own in named.items()]
        self.entities = sum(map(len, named.values()))
        self._has_tagger, self._rules = tagger is not None, rules
        self._embedder = embedder

    def start(self, progress: Callable[[], None]) -> None:
        if self._embedder:
            self._embedder.start(progress)

    def link(self, text: str, tags: list[Mention]) -> list[Mention]:
        document = Document(text, tags if self._has_tagger else None)
        choices = [own.choose(*one) for own in self.sources for one in own.weigh(document)]
        found = mentions_of(document, choices)
        return self._rules.apply(document, found) if self._rules else found


def mentions_of(document: Document, choices: list[Choice]) -> list[Mention]:
    """Of catalogs that have one name, the first that is likely right gets it."""
    by_span: dict[tuple[int, int], Choice] = {}
    for one in sorted(choices, key=lambda one: (not one.is_sure, -min(one.chance, 0.5))):
        by_span.setdefault((one.reading.start, one.reading.end), one)
    ranked = sorted(
        by_span.values(), key=lambda c: -c.of_any - A_WORD_LONGER * len(c.reading.content)
    )
    linked = [
        link_to(one.entity, one.reading.start, one.reading.end, one.chance, one.catalog)
        for one in ranked
        if one.is_sure
    ]
    doubted = [
        Mention(one.reading.start, one.reading.end, probability=one.of_any)
        for one in ranked
        if one.of_any > 0.5
    ]
    found = without_overlaps(
        [*linked, *(document.tags or ()), *doubted], lambda one: range(one.start, one.end)
    )
    return short_names.resolve(document, found)


def open_linker(config: dict[str, Any], tagger: Any = None) -> Linker:
    """Its `catalogs` are each a path and its columns, by name. A lone one has no name."""
    catalogs = {
        name: open_catalog(Path(path), columns, config.get("encoding"))
        for name, path, columns in config["catalogs"]
    }
    path = config.get("link_rules")
    rules = Rules(Path(path), config.get("encoding"), catalogs) if path else None
    folder = config.get("link_model")
    embedder = Embedder(Path(folder), config.get("kernels", "auto")) if folder else None
    return Linker(catalogs, tagger, config.get("min_link_probability"), rules, embedder)


class CatalogStage(AnnotateStage):
    """With no tagger, there is nothing to do before linking."""

    piece_chars = None

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._linker = linker = open_linker(config)
        self.link, self.info = linker.link, AnnotatorFacts(entities=linker.entities)

    def annotator(self, device: str, progress: Callable[[], None]) -> Annotator:
        self._linker.start(progress)
        return self

    def annotate(self, texts: list[str]) -> list[list[Mention]]:
        return [[] for _ in texts]
