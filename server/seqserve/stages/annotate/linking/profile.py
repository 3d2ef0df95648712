"""What a sample says of a whole catalog."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Callable

from seqserve.catalog.entity import Catalog
from seqserve.contract.mention import Mention
from seqserve.stages.annotate.linking.fame import is_region
from seqserve.stages.annotate.linking.kinds import GROUP, PERSON, PLACE, kinds_of, label

ENCYCLOPEDIA_SIZE = 10_000
SIZES = (20_000, 300)  # the smaller a table is than each, the more it is about its user's texts
GAZETTEER_SIZE = 1000
WIKIDATA_ID = re.compile(r"Q([1-9]\d{0,11})")
_PROBES = {"We flew to {}.": {PLACE: 0.8}, "I know {} well.": {PERSON: 0.8, GROUP: 0.5}}


class Profile:
    def __init__(
        self, catalog: Catalog, tag: Callable[[list[str]], list[list[Mention]]] | None
    ) -> None:
        sample = catalog.sample(200)
        named = sum(
            bool(WIKIDATA_ID.fullmatch(e.id)) and not (e.title or "").islower() for e in sample
        )
        # Wikidata has an entry for most common nouns, and tells them from names by lower case.
        self.is_encyclopedia = len(catalog) >= ENCYCLOPEDIA_SIZE and named > len(sample) / 2
        scores = [max(entity.aliases.values(), default=0) for entity in sample]
        self.usual_popularity = statistics.median(scores or [0])
        self.smallness = sum(max(0.0, math.log(size / max(1, len(catalog)))) for size in SIZES) / 2
        regions = sum(is_region(entity.title or "") for entity in sample)
        self.has_few_regions = len(catalog) >= GAZETTEER_SIZE and regions < len(sample) / 20
        self.kind: str | None = None  # of a table of one kind of thing, whose types do not say so
        untyped = [e.title or "" for e in sample if not kinds_of(e.types)][::4]
        if tag and not self.is_encyclopedia and len(untyped) >= 10:
            self.kind = _kind_of(untyped, tag)


def _kind_of(titles: list[str], tag: Callable[[list[str]], list[list[Mention]]]) -> str | None:
    """A tagger takes a name that it has never seen for a person's, unless the sentence says not."""
    for sentence, least_shares in _PROBES.items():
        labels = Counter(label(own[0]) for own in tag([sentence.format(t) for t in titles]) if own)
        for kind, least in least_shares.items():
            if labels[kind] > least * max(labels.total(), len(titles) / 2):
                return kind
    return None
