"""Links a text to all of its catalogs, and defines the `catalog` annotator, which does only that.

Each catalog decides on its own spans. Those may overlap each other and the tagger's mentions, so
the linker then selects the mentions to return.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from seqserve.catalog.entity import Catalog
from seqserve.catalog.sources import open_catalog
from seqserve.contract.annotation import AnnotatorFacts
from seqserve.contract.mention import Mention
from seqserve.stages.annotate.annotator import Annotator
from seqserve.stages.annotate.linking.document import TaggedDocument
from seqserve.stages.annotate.linking.embedder import Embedder
from seqserve.stages.annotate.linking.rules import LinkRules
from seqserve.stages.annotate.linking.scoring import CatalogScorer, LinkDecision, linked_mention
from seqserve.stages.annotate.linking.short_names import resolve_short_names
from seqserve.stages.annotate.matches import drop_overlaps
from seqserve.stages.annotate.stage import AnnotateStage

_LIST_SEPARATOR = re.compile(r",? and |, ")
_LIKELY = 0.5  # a probability
_BONUS_PER_WORD = 0.2  # between spans that overlap, each word is worth so much probability


class Linker:
    """Links texts to catalogs, which are given by name in their order of preference."""

    def __init__(
        self,
        catalogs: Mapping[str, Catalog],
        tagger: Annotator | None = None,
        min_probability: float | None = None,
        rules: LinkRules | None = None,
        embedder: Embedder | None = None,
    ) -> None:
        self.scorers = [
            CatalogScorer(name, catalog, tagger, min_probability, embedder)
            for name, catalog in catalogs.items()
        ]
        self.entity_count = sum(map(len, catalogs.values()))
        self._has_tagger = tagger is not None
        self._rules = rules
        self._embedder = embedder

    def start(self, progress: Callable[[], None]) -> None:
        """Get ready to run in a worker."""
        if self._embedder:
            self._embedder.start(progress)

    def link(self, text: str, tags: list[Mention]) -> list[Mention]:
        """Return the text's mentions, linked where possible. `tags` are the tagger's mentions."""
        tags = [part for tag in tags for part in self._split_list(text, tag)]
        document = TaggedDocument(text, tags if self._has_tagger else None)
        decisions = [
            scorer.decide(span, candidate_features)
            for scorer in self.scorers
            for span, candidate_features in scorer.featurise(document)
        ]
        mentions = select_mentions(document, decisions)
        return self._rules.apply(document, mentions) if self._rules else mentions

    def _split_list(self, text: str, tag: Mention) -> list[Mention]:
        """Part a tag such as `Goldman and Berkshire`, if only its parts are in a catalog."""

        def is_known(name: str) -> bool:
            return any(scorer.generator.has_name(name) for scorer in self.scorers)

        separators = list(_LIST_SEPARATOR.finditer(text, tag.start, tag.end))
        if not any("and" in match[0] for match in separators) or is_known(
            text[tag.start : tag.end]
        ):
            return [tag]
        starts = [tag.start, *(match.end() for match in separators)]
        ends = [*(match.start() for match in separators), tag.end]
        parts = [
            replace(tag, start=start, end=end) for start, end in zip(starts, ends, strict=True)
        ]
        return parts if all(is_known(text[part.start : part.end]) for part in parts) else [tag]


def select_mentions(document: TaggedDocument, decisions: list[LinkDecision]) -> list[Mention]:
    """Return mentions that do not overlap, in the text's order.

    Links are preferred, then the tagger's mentions, and last the spans that are likely to name one
    of their candidates, though none is likely enough to link.
    """
    ranked = sorted(_best_for_each_span(decisions), key=_overlap_priority, reverse=True)
    links = []
    unlinked = []
    for decision in ranked:
        start, end = decision.span.start, decision.span.end
        if decision.is_linked:
            links.append(
                linked_mention(
                    decision.entity, start, end, decision.probability, decision.catalog_name
                )
            )
        if decision.any_probability > _LIKELY:
            unlinked.append(Mention(start, end, probability=decision.any_probability))
    mentions = drop_overlaps([*links, *(document.tags or ()), *unlinked])
    return resolve_short_names(document, mentions)


def _best_for_each_span(decisions: list[LinkDecision]) -> list[LinkDecision]:
    """Keep one decision for each span: the first catalog's that is likely, or else the best."""

    def preference(decision: LinkDecision) -> tuple[bool, float]:
        # All likely decisions tie, and the sort is stable, so the catalogs' order settles those.
        return decision.is_linked, min(decision.probability, _LIKELY)

    best: dict[tuple[int, int], LinkDecision] = {}
    for decision in sorted(decisions, key=preference, reverse=True):
        best.setdefault((decision.span.start, decision.span.end), decision)
    return list(best.values())


def _overlap_priority(decision: LinkDecision) -> float:
    return decision.any_probability + _BONUS_PER_WORD * len(decision.span.content_words)


def open_linker(config: dict[str, Any], tagger: Annotator | None = None) -> Linker:
    """Load the catalogs, rules and `link_model` of a stage's config. Raises StartError.

    Each of the config's `catalogs` is a name, a path and its columns. A lone one's name is empty.
    """
    encoding = config.get("encoding")
    catalogs = {
        name: open_catalog(Path(path), columns, encoding)
        for name, path, columns in config["catalogs"]
    }
    rules = None
    if rules_path := config.get("link_rules"):
        rules = LinkRules(Path(rules_path), encoding, catalogs)
    embedder = None
    if model_folder := config.get("link_model"):
        embedder = Embedder(Path(model_folder), config.get("kernels", "auto"))
    return Linker(catalogs, tagger, config.get("min_link_probability"), rules, embedder)


class CatalogStage(AnnotateStage):
    """The `catalog` annotator, which is the linker with no tagger before it."""

    piece_chars = None

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config)
        self._linker = open_linker(config)
        self.link = self._linker.link
        self.info = AnnotatorFacts(entities=self._linker.entity_count)

    def annotator(self, device: str, progress: Callable[[], None]) -> Annotator:
        """Start the linker. The stage is its own annotator."""
        self._linker.start(progress)
        return self

    def annotate(self, texts: list[str]) -> list[list[Mention]]:
        """Return no tags. The engine then calls `link`, which does all the work."""
        return [[] for _ in texts]
