"""Works out, from a sample of its entities, what kind of catalog the linker has been given."""

import math
import re
import statistics
from collections import Counter

from seqserve.catalog.coarse_types import (
    GROUP,
    PERSON,
    PLACE,
    coarse_types,
    tag_type,
)
from seqserve.catalog.entity import Catalog, CatalogEntity
from seqserve.stages.annotate.annotator import Annotator
from seqserve.stages.annotate.linking.fame import is_region

WIKIDATA_ID = re.compile(r"Q([1-9]\d{0,11})")

_SAMPLE_SIZE = 200
_MIN_ENCYCLOPEDIA_SIZE = 10_000
_MIN_GAZETTEER_SIZE = 1000
_SMALL_TABLE_SIZES = (20_000, 300)  # smallness grows below each of these

# A tagger takes a name that it has never seen for a person's, unless the sentence says otherwise.
# Each sentence has the types that it tests for, and the share of the titles that must get each.
_TYPE_PROBES = {
    "We flew to {}.": {PLACE: 0.8},
    "I know {} well.": {PERSON: 0.8, GROUP: 0.5},
}
_PROBE_STRIDE = 4  # one in so many of the sample's untyped titles is put to the tagger
_MIN_PROBED_TITLES = 10


class CatalogProfile:
    """The facts about a whole catalog that the linker's features and weights depend on."""

    def __init__(self, catalog: Catalog, tagger: Annotator | None) -> None:
        size = len(catalog)
        sample = catalog.sample(_SAMPLE_SIZE)

        # An encyclopedia is a large part of Wikidata. Anything else is the user's own table.
        wikidata_names = sum(map(_is_wikidata_name, sample))
        self.is_encyclopedia = size >= _MIN_ENCYCLOPEDIA_SIZE and wikidata_names > len(sample) / 2

        popularities = [max(entity.aliases.values(), default=0) for entity in sample]
        self.median_popularity = statistics.median(popularities or [0])

        # The smaller a table is, the likelier it is that its user's texts are about its entities.
        log_ratios = [math.log(small_size / max(1, size)) for small_size in _SMALL_TABLE_SIZES]
        self.smallness = sum(max(0.0, ratio) for ratio in log_ratios) / len(log_ratios)

        # In a long list with hardly any countries or states, `Mexico` is probably a town.
        regions = sum(is_region(entity.title or "") for entity in sample)
        self.has_few_regions = size >= _MIN_GAZETTEER_SIZE and regions < len(sample) / 20

        # The one coarse type, if any, of a table of one kind of thing whose types do not say so.
        self.default_types: frozenset[str] = frozenset()
        untyped = [entity.title or "" for entity in sample if not coarse_types(entity.types)]
        probed_titles = untyped[::_PROBE_STRIDE]
        if tagger and not self.is_encyclopedia and len(probed_titles) >= _MIN_PROBED_TITLES:
            self.default_types = _probe_types(probed_titles, tagger)

    def coarse_types_of(self, entity: CatalogEntity) -> frozenset[str]:
        """Return the entity's coarse types, or those of the whole table if it has none."""
        return coarse_types(entity.types) or self.default_types


def _is_wikidata_name(entity: CatalogEntity) -> bool:
    """Wikidata also has an item for most common nouns, and gives those a title in lower case."""
    return bool(WIKIDATA_ID.fullmatch(entity.id)) and not (entity.title or "").islower()


def _probe_types(titles: list[str], tagger: Annotator) -> frozenset[str]:
    """Return a set of the one coarse type that the tagger gives most of the titles, or of none."""
    for sentence, min_shares in _TYPE_PROBES.items():
        tags_by_title = tagger.annotate([sentence.format(title) for title in titles])
        counts = Counter(tag_type(tags[0]) for tags in tags_by_title if tags)
        total = max(counts.total(), len(titles) / 2)  # so that a few tagged titles do not decide
        for coarse_type, min_share in min_shares.items():
            if counts[coarse_type] > min_share * total:
                return frozenset([coarse_type])
    return frozenset()
