"""`Gerald Ford spoke. Later Ford left.`: a short name goes to the full one before it."""

from dataclasses import replace

from seqserve.catalog.words import STOP_WORDS
from seqserve.contract.mention import Mention
from seqserve.stages.annotate.linking.kinds import PERSON, kinds_of, label
from seqserve.stages.annotate.linking.lexicon import CALENDAR, TITLES, commonness
from seqserve.stages.annotate.linking.readings import Document
from seqserve.stages.annotate.matches import without_overlaps


def resolve(document: Document, mentions: list[Mention]) -> list[Mention]:
    """A full name that has no link passes that on too."""
    taken = {at for mention in mentions for at in range(mention.start, mention.end)}
    loose = [
        Mention(w.start, w.end)
        for w in document.words
        if w.start in document.capitals and w.start not in taken
    ]
    fuller: dict[str, tuple[Mention, bool]] = {}  # by a word that may stand for it
    found = []
    for mention in without_overlaps([*mentions, *loose], lambda one: range(one.start, one.end)):
        plain = [
            w.plain for w in document.within(mention.start, mention.end) if w.plain not in TITLES
        ]
        tag = document.tag_at.get(mention.start)
        if len(plain) == 1 and plain[0] in fuller:
            full, is_of_a_person = fuller[plain[0]]
            is_other = tag is not None and is_of_a_person and label(tag) != PERSON and mention.id
            if not is_other and (is_of_a_person or not mention.id):
                found.append(replace(full, start=mention.start, end=mention.end))
                continue
        if mention.start not in taken:
            continue
        found.append(mention)
        if len(plain) > 1:
            is_of_a_person = (bool(mention.id) and PERSON in kinds_of(mention.types)) or (
                tag is not None and label(tag) == PERSON
            )
            if is_of_a_person or (tag is None and mention.id and not mention.types):
                words = (
                    plain[-1:]
                    if tag is None or STOP_WORDS.intersection(plain)
                    else [plain[0], plain[-1]]
                )
                words = [] if STOP_WORDS.intersection(plain[:-1]) & {"of", "the"} else words
                fuller |= {
                    w: (mention, is_of_a_person)
                    for w in words
                    if len(w) > 1 and w not in CALENDAR and (is_of_a_person or not commonness(w))
                }
    return found
