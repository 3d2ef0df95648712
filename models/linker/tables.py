"""Tables such as users bring, made by thinning an encyclopedia and disguising its rows."""

import io
import random
from dataclasses import replace

from seqserve.catalog.index import build_index
from seqserve.stages.annotate.linking.kinds import GROUP, PERSON, PLACE, kinds_of

PREFIX = "row-"  # before each id, so that nothing takes it for Wikidata's


def disguised(entities, types=True, description=True, aliases=True, popularity=False):
    def row(entity):
        names = entity.aliases if aliases else {entity.title: 0}
        return replace(
            entity,
            id=PREFIX + entity.id,
            types=entity.types if types else (),
            description=entity.description if description else "",
            aliases=dict.fromkeys(names, max(entity.aliases.values()) if popularity else 0),
        )

    index = build_index(map(row, entities), records := io.BytesIO())
    index.records = records.getvalue()
    return index


def own_tables(encyclopedia, mentioned, seed):
    """By name. `mentioned` has the ids that the texts name. A watch list has a good many."""
    rng, every = random.Random(seed), list(encyclopedia)

    def some(share, rows=every):
        return [row for row in rows if rng.random() < share]

    def of_kind(kind):
        return [row for row in every if kind in kinds_of(row.types)]

    named = [row for row in every if row.id in mentioned and not row.title.islower()]
    others = [row for row in every if row.id not in mentioned]
    yield "a third", disguised(some(1 / 3))
    yield "a third, with popularity", disguised(some(1 / 3), popularity=True)
    yield "a third, titles only", disguised(some(1 / 3), False, False, False)
    yield "places, with no types", disguised(some(0.5, of_kind(PLACE)), types=False)
    yield "people, with no descriptions", disguised(some(0.5, of_kind(PERSON)), description=False)
    yield "groups, names only", disguised(some(0.5, of_kind(GROUP)), False, False)
    yield "a watch list", disguised(some(0.3, named) + some(0.003, others))
    yield "a watch list, names only", disguised(some(0.3, named) + some(0.03, others), False, False)
