"""The evidence of how a name is written, and of where its words start and end."""

import math
import re
import unicodedata

from seqserve.catalog import names
from seqserve.catalog.words import STOP_WORDS, words
from seqserve.stages.annotate.linking import spelling
from seqserve.stages.annotate.linking.kinds import is_person
from seqserve.stages.annotate.linking.lexicon import CALENDAR, TITLES, commonness
from seqserve.stages.annotate.linking.readings import Candidate, Document, Reading

Evidence = dict[str, float]

NO_PART = STOP_WORDS | TITLES | {"inc", "corp", "ltd", "plc", "co"}  # of a name
_OF_BEFORE = re.compile(r"\b[A-Z]\w+ of (?:the )?$")
_MORE_AFTER = re.compile(r" of (?:the )?[A-Z]|: [A-Z]| [IVX]{2,4}\b| \d{1,4}\b")
_MODEL = re.compile(r"\w*\d\w*|[A-Z]{1,4}|Pro|Max|Plus|Mini|Air|Ultra|Lite")


def of_span(
    document: Document, reading: Reading, first: int, end: int, has_models: bool
) -> Evidence:
    """With `has_models`, `iPhone XS Max` is no other name than `iPhone`."""
    content, text = reading.content, document.text
    own_end = reading.end
    for word in document.words[end : end + 3] if has_models else ():
        if text[own_end : word.start] not in " -" or not _MODEL.fullmatch(
            text, word.start, word.end
        ):
            break
        own_end, end = word.end, end + 1
    is_capitalised = content[-1].start in document.capitals and document.is_cased
    has_symbols = spelling.has_symbols(reading.candidates[0].name, text, reading.start, reading.end)
    ordinary = 0 if has_symbols else min(commonness(word.plain) for word in content)
    edges = (reading.words[0], reading.words[-1])
    found: Evidence = {
        "bias": 1,
        "words": math.log(len(content)),
        "short": reading.end - reading.start < 3 and not has_symbols,
        "enclosed": reading.is_enclosed,
        "encloses": reading.encloses,
        "capitalised": is_capitalised,
        "has_model": own_end > reading.end,
        "lower_case": document.is_cased and text[content[-1].start : content[-1].end].islower(),
        "ordinary": ordinary * is_capitalised,
        "ordinary_uncapitalised": ordinary * (not is_capitalised),
        "loose_edge": any(w.plain in STOP_WORDS and text[w.start].islower() for w in edges),
        "fragment": _has_more(document, first - 1, first) or _has_more(document, end, end),
        "after_of": bool(_OF_BEFORE.search(text[max(0, reading.start - 30) : reading.start])),
        "goes_on": not has_models and bool(_MORE_AFTER.match(text, reading.end)),
        "hyphenated": "-"
        in (text[reading.start - 1 : reading.start], text[reading.end : reading.end + 1]),
    }
    if document.tags is None:
        return found
    tags = {tag for word in content if (tag := document.tag_at.get(word.start))}
    outside = (w for tag in tags for w in document.within(tag.start, min(tag.end, tag.start + 300)))
    if is_capitalised:  # a tagger that ignores case can run on, as in `Apple rose`
        outside = (w for w in outside if not (text[w.start].islower() and commonness(w.plain)))
    is_inside = any(
        (w.end <= reading.start or w.start >= own_end) and w.plain not in NO_PART for w in outside
    )
    tagged = sum(word.start in document.tag_at for word in content) / len(content)
    return found | {
        "tagged": tagged * (not is_inside),
        "inside_tag": is_inside,
        "several_tags": len(tags) > 1,
    }


def _has_more(document: Document, neighbour: int, later: int) -> bool:
    """Whether the capitals go on past one of its ends. The gap is before the `later` word."""
    if not document.is_cased or not 0 < later < len(document.words):
        return False
    word, gap = (
        document.words[neighbour],
        slice(document.words[later - 1].end, document.words[later].start),
    )
    is_name = word.start in document.capitals or (
        document.text[word.start].isupper() and not commonness(word.plain)
    )
    return (
        is_name
        and len(word.plain) > 2
        and (document.tags is not None or word.start not in document.named)
        and not document.text[gap].strip(" ")
        and word.plain not in NO_PART
        and word.plain not in CALENDAR
    )


def of_name(document: Document, reading: Reading, candidate: Candidate) -> Evidence:
    written = unicodedata.normalize("NFC", document.text[reading.start : reading.end])
    name = candidate.name
    is_title = name.lower() in map(str.lower, names.forms(candidate.entity.title or ""))
    return {
        "near": candidate.how == "near",
        "adjective": candidate.how == "adjective",
        "title": is_title,
        "as_written": _has_the_capitals(written, name),
        "accents": written.casefold() == name.casefold() or (written + name).isascii(),
        "acronym": name.isupper() and not is_title,
        "initials": name.isupper() and _are_initials(name, candidate.entity.title or ""),
        "part_of_a_person": len(reading.content) == 1
        and not is_title
        and is_person(candidate.entity),
        "shortened": name not in candidate.entity.aliases,
    }


def _has_the_capitals(written: str, name: str) -> bool:
    """`Lodz` has those of `Łódź`."""
    if written == name or (written + name).isascii():
        return written == name and not written.islower()
    return not written.islower() and [*map(str.isupper, written)] == [*map(str.isupper, name)]


def _are_initials(name: str, title: str) -> bool:
    initials = "".join(word.plain[:1] for word in words(title) if word.plain not in STOP_WORDS)
    return len(name) > 1 and initials.startswith(name.replace(".", "").lower())
