"""Scores a span's candidates in one catalog, and decides whether to link the best of them.

A candidate's score is the weighted sum of its features. Its probability is a softmax over the
span's candidates and one more outcome, "none of them", whose score is 0.
"""

import json
import math
from pathlib import Path
from typing import NamedTuple

from seqserve.catalog.entity import Catalog, CatalogEntity
from seqserve.contract.mention import Mention
from seqserve.stages.annotate.annotator import Annotator
from seqserve.stages.annotate.linking.candidates import CandidateGenerator, MentionSpan
from seqserve.stages.annotate.linking.document import TaggedDocument
from seqserve.stages.annotate.linking.embedder import Embedder
from seqserve.stages.annotate.linking.features import FeaturisedSpan, extract_features
from seqserve.stages.annotate.linking.profile import CatalogProfile
from seqserve.stages.annotate.linking.surface_features import Features

# It has a set of weights for each setup, under a name such as "own table, tagger, link_model".
WEIGHTS_FILE = Path(__file__).with_name("weights.json")
_MIN_ENCYCLOPEDIA_PROBABILITY = 0.35  # of a link, unless `min_link_probability` is set
_SURE_OF_SOME_ROW = 0.8
_MAX_SCORE = 50  # so that its exponential cannot overflow


class LinkDecision(NamedTuple):
    """A span's best candidate in one catalog, and whether it is likely enough to link."""

    span: MentionSpan
    entity: CatalogEntity
    probability: float  # that the span means this entity
    any_probability: float  # that it means any one of its candidates
    is_linked: bool
    catalog_name: str


class CatalogScorer:
    """Finds and scores a text's spans in one catalog, with the weights that suit that catalog."""

    def __init__(
        self,
        name: str,
        catalog: Catalog,
        tagger: Annotator | None = None,
        min_probability: float | None = None,
        embedder: Embedder | None = None,
    ) -> None:
        self.name = name
        self.catalog = catalog
        self.profile = CatalogProfile(catalog, tagger)
        self.weights: dict[str, Features] = json.loads(WEIGHTS_FILE.read_text())  # by setup
        self.generator = CandidateGenerator(catalog, self.profile)
        self._embedder = embedder
        if min_probability is None and self.profile.is_encyclopedia:
            min_probability = _MIN_ENCYCLOPEDIA_PROBABILITY
        self._min_probability = min_probability
        catalog_kind = "encyclopedia" if self.profile.is_encyclopedia else "own table"
        self._setup = f"{catalog_kind}, {'tagger' if tagger else 'alone'}"

    def featurise(self, document: TaggedDocument) -> list[FeaturisedSpan]:
        """Return the document's spans, each with its candidates' features."""
        featurised = extract_features(document, self.generator.find_spans(document), self.profile)
        if self._embedder:
            use_stored = self.catalog.embedder_checksum == self._embedder.checksum
            self._embedder.add_similarity_features(document, featurised, use_stored)
        return featurised

    def setup_for(self, candidate_features: list[Features]) -> str:
        """Return the name of the weights for a span. The `link_model` may have skipped it."""
        if "similarity" in candidate_features[0]:
            return f"{self._setup}, link_model"
        return self._setup

    def decide(self, span: MentionSpan, candidate_features: list[Features]) -> LinkDecision:
        """Score the span's candidates, and return the decision on the best."""
        weights = self.weights[self.setup_for(candidate_features)]
        odds = []  # of each candidate, against "none of them"
        for features in candidate_features:
            score = sum(weights.get(name, 0) * value for name, value in features.items())
            odds.append(math.exp(min(score, _MAX_SCORE)))
        total = 1 + sum(odds)
        best = odds.index(max(odds))
        probability = odds[best] / total
        any_probability = 1 - 1 / total
        if self._min_probability is None:
            # Several rows may be about equally likely, as a firm's classes of shares are.
            is_linked = probability > 0.5 or any_probability > _SURE_OF_SOME_ROW
        else:
            is_linked = probability >= self._min_probability
        entity = span.candidates[best].entity
        return LinkDecision(span, entity, probability, any_probability, is_linked, self.name)


def linked_mention(
    entity: CatalogEntity, start: int, end: int, probability: float, catalog_name: str
) -> Mention:
    """Return a mention that is linked to an entity of the named catalog."""
    return Mention(
        start,
        end,
        id=entity.id,
        title=entity.title,
        types=entity.types,
        probability=probability,
        fields=tuple(entity.fields.items()),
        catalog=catalog_name,
    )
