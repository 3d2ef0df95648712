"""Imitates the tables that users bring, by thinning an encyclopedia and disguising its rows."""

import random
from dataclasses import replace

from seqserve.catalog.coarse_types import GROUP, PERSON, PLACE, coarse_types
from seqserve.catalog.index import build_index_in_memory

ID_PREFIX = "row-"  # before each id, so that nothing takes it for Wikidata's


def disguised_table(entities, *, types=True, description=True, aliases=True, popularity=False):
    """Return a catalog of the entities under new ids. It keeps only the parts that are true."""

    def disguise(entity):
        names = entity.aliases if aliases else [entity.title]
        return replace(
            entity,
            id=ID_PREFIX + entity.id,
            types=entity.types if types else (),
            description=entity.description if description else "",
            aliases=dict.fromkeys(names, max(entity.aliases.values()) if popularity else 0),
        )

    return build_index_in_memory(map(disguise, entities))


def user_tables(encyclopedia, mentioned_ids, seed):
    """Yield pairs of a name and a catalog.

    A watch list has a good share of `mentioned_ids`, which the texts name, and few other entities.
    """
    rng = random.Random(seed)
    entities = list(encyclopedia)

    def draw(share, pool=entities):
        return [entity for entity in pool if rng.random() < share]

    def half_of(coarse_type):
        of_type = [entity for entity in entities if coarse_type in coarse_types(entity.types)]
        return draw(0.5, of_type)

    mentioned = [
        entity for entity in entities if entity.id in mentioned_ids and not entity.title.islower()
    ]
    unmentioned = [entity for entity in entities if entity.id not in mentioned_ids]

    def watch_list(unmentioned_share):
        return draw(0.3, mentioned) + draw(unmentioned_share, unmentioned)

    names_only = {"types": False, "description": False}
    yield "a third", disguised_table(draw(1 / 3))
    yield "a third, with popularity", disguised_table(draw(1 / 3), popularity=True)
    yield "a third, titles only", disguised_table(draw(1 / 3), **names_only, aliases=False)
    yield "places, with no types", disguised_table(half_of(PLACE), types=False)
    yield "people, with no descriptions", disguised_table(half_of(PERSON), description=False)
    yield "groups, names only", disguised_table(half_of(GROUP), **names_only)
    yield "a watch list", disguised_table(watch_list(0.003))
    yield "a watch list, names only", disguised_table(watch_list(0.03), **names_only)
