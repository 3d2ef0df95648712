"""Computes the features of a span's surface form: how it is written, and where it starts and ends.

`span_features` are the same for all of a span's candidates, and say whether it is a whole name.
`name_features` compare it with one candidate's name. Each key is also a key of `weights.json`.
"""

import math
import re
import unicodedata

from seqserve.catalog.coarse_types import PERSON, coarse_types
from seqserve.catalog.names import name_variants
from seqserve.catalog.words import STOP_WORDS, Word, split_words
from seqserve.stages.annotate.linking import spelling
from seqserve.stages.annotate.linking.candidates import EntityCandidate, MentionSpan
from seqserve.stages.annotate.linking.document import TaggedDocument
from seqserve.stages.annotate.linking.lexicon import CALENDAR_WORDS, NAME_FILLERS, commonness

Features = dict[str, float]  # by name. A feature that is absent counts as 0.

_NAME_AND_OF_BEFORE = re.compile(r"\b[A-Z]\w+ of (?:the )?$")  # `Bank of ` before `England`
_NAME_AND_OF_CHARS = 30  # how far back that is looked for
# A name goes on with ` of Arabia`, `: Endgame`, ` II` or ` 13`.
_CONTINUATION = re.compile(r" of (?:the )?[A-Z]|: [A-Z]| [IVX]{2,4}\b| \d{1,4}\b")
_PRODUCT_MODEL_WORD = re.compile(r"\w*\d\w*|[A-Z]{1,4}|Pro|Max|Plus|Mini|Air|Ultra|Lite")
_MODEL_OR_DIVISION_WORD = re.compile(
    rf"{_PRODUCT_MODEL_WORD.pattern}|News|Channel|Networks?|Sports|Studios|Stores?|Cloud|Labs|Group"
)
_PRODUCT_MODEL_GAPS = ("", " ", "-", " -")  # what may come before such a word
_MAX_PRODUCT_MODEL_WORDS = 3
_MAX_TAG_CHARS = 300  # no more of a tag is searched for words outside the span


def span_features(
    document: TaggedDocument,
    span: MentionSpan,
    word_range: range,
    may_be_product: bool,
    is_firm: bool,
) -> Features:
    """Return the features of the span itself. `word_range` has the indices of its words.

    A product's model counts as part of its name, so `iPhone` is no fragment of `iPhone XS Max`.
    So does a firm's division, as in `Fox News`.
    """
    text, content = document.text, span.content_words
    model_words = []
    if may_be_product:
        pattern = _MODEL_OR_DIVISION_WORD if is_firm else _PRODUCT_MODEL_WORD
        model_words = _product_model(document, span, word_range.stop, pattern)
    name_end = model_words[-1].end if model_words else span.end
    first_index, next_index = word_range.start, word_range.stop + len(model_words)

    is_capitalised = document.is_cased and content[-1].start in document.capitalised_starts
    has_symbols = spelling.has_symbols(span.candidates[0].name, text, span.start, span.end)
    ordinariness = 0 if has_symbols else min(commonness(word.plain) for word in content)
    edge_words = (span.words[0], span.words[-1])
    text_before = text[max(0, span.start - _NAME_AND_OF_CHARS) : span.start]
    features: Features = {
        "bias": 1,
        "words": math.log(len(content)),
        "short": span.end - span.start < 3 and not has_symbols,
        "enclosed": span.is_enclosed,
        "encloses": span.encloses,
        "capitalised": is_capitalised,
        "has_model": bool(model_words),  # it has no weight: `extract_features` takes it out
        "lower_case": document.is_cased and text[content[-1].start : content[-1].end].islower(),
        # How common its rarest word is, as an ordinary word.
        "ordinary": ordinariness if is_capitalised else 0,
        "ordinary_uncapitalised": 0 if is_capitalised else ordinariness,
        # It starts or ends with a stop word in lower case.
        "loose_edge": any(
            word.plain in STOP_WORDS and text[word.start].islower() for word in edge_words
        ),
        # The rest are signs that the span is only a part of a longer name.
        "fragment": (
            _extends_name(document, first_index - 1, word_after_gap=first_index)
            or _extends_name(document, next_index, word_after_gap=next_index)
        ),
        "after_of": bool(_NAME_AND_OF_BEFORE.search(text_before)),
        "goes_on": not may_be_product and bool(_CONTINUATION.match(text, span.end)),
        "hyphenated": text_before.endswith("-") or text.startswith("-", span.end),
    }
    if document.tags is not None:
        features |= _tag_features(document, span, name_end, is_capitalised)
    return features


def name_features(
    document: TaggedDocument, span: MentionSpan, candidate: EntityCandidate
) -> Features:
    """Return the features of which of the candidate's names matched, and of how closely."""
    written = unicodedata.normalize("NFC", document.text[span.start : span.end])
    entity, name = candidate.entity, candidate.name
    title = entity.title or ""
    is_part = candidate.match_kind == "part"
    is_title = is_part or name.lower() in map(str.lower, name_variants(title))
    is_ordinary_alias = not (
        is_title or name.isupper() or PERSON in coarse_types(entity.types)
    ) and all(commonness(word.plain) for word in span.words)
    return {
        "near": candidate.match_kind == "near" or is_part,
        "adjective": candidate.match_kind == "adjective",
        "title": is_title,
        "as_written": _has_same_capitals(written, name),
        "accents": written.casefold() == name.casefold() or (written + name).isascii(),
        "acronym": name.isupper() and not is_title,
        "initials": name.isupper() and _are_initials(name, title),
        # It is a first name or a surname alone.
        "part_of_a_person": (
            len(span.content_words) == 1 and not is_title and PERSON in coarse_types(entity.types)
        ),
        # It is an alias of ordinary words alone, as `Senate` is for the Arkansas Senate.
        "ordinary_alias": is_ordinary_alias,
        # The name is a variant of an alias, as `Apple` is of `Apple Inc.`.
        "shortened": name not in entity.aliases,
    }


def _product_model(
    document: TaggedDocument, span: MentionSpan, next_index: int, pattern: re.Pattern[str]
) -> list[Word]:
    """Return the words right after the span that look like a model or version, as `XS Max` does."""
    text = document.text
    model_words = []
    previous_end = span.end
    for word in document.words[next_index : next_index + _MAX_PRODUCT_MODEL_WORDS]:
        is_adjacent = text[previous_end : word.start] in _PRODUCT_MODEL_GAPS
        if not is_adjacent or not pattern.fullmatch(text, word.start, word.end):
            break
        model_words.append(word)
        previous_end = word.end
    return model_words


def _tag_features(
    document: TaggedDocument, span: MentionSpan, name_end: int, is_capitalised: bool
) -> Features:
    """Return the features of how the span lies against the tagger's mentions."""
    tag_by_word = [document.tag_at.get(word.start) for word in span.content_words]
    tags = {tag for tag in tag_by_word if tag}
    is_inside_tag = any(
        _is_another_name_word(document, word, span.start, name_end, is_capitalised)
        for tag in tags
        for word in document.words_within(tag.start, min(tag.end, tag.start + _MAX_TAG_CHARS))
    )
    tagged_share = sum(tag is not None for tag in tag_by_word) / len(tag_by_word)
    return {
        "tagged": 0 if is_inside_tag else tagged_share,
        "inside_tag": is_inside_tag,
        "several_tags": len(tags) > 1,
    }


def _is_another_name_word(
    document: TaggedDocument, word: Word, start: int, end: int, is_name_capitalised: bool
) -> bool:
    """Return whether a word of a tag shows the tag to be a longer name than `text[start:end]`."""
    if (start < word.end and word.start < end) or word.plain in NAME_FILLERS:
        return False
    # A tagger that ignores case can run on past a name, as in `Apple rose`.
    is_run_on = (
        is_name_capitalised and document.text[word.start].islower() and commonness(word.plain) > 0
    )
    return not is_run_on


def _extends_name(document: TaggedDocument, neighbour_index: int, word_after_gap: int) -> bool:
    """Return whether the word next to a span looks like more of the same name.

    `word_after_gap` is the index of whichever comes later, the neighbour or the span's edge word.
    """
    words, text = document.words, document.text
    if not document.is_cased or not 0 < word_after_gap < len(words):
        return False
    neighbour = words[neighbour_index]
    looks_like_name = neighbour.start in document.capitalised_starts or (
        text[neighbour.start].isupper() and not commonness(neighbour.plain)
    )
    # With no tagger, a neighbour that is itself an alias is taken for a separate name.
    is_separate_name = document.tags is None and neighbour.start in document.alias_word_starts
    gap = text[words[word_after_gap - 1].end : words[word_after_gap].start]
    return (
        looks_like_name
        and len(neighbour.plain) > 2
        and not is_separate_name
        and not gap.strip(" ")
        and neighbour.plain not in NAME_FILLERS
        and neighbour.plain not in CALENDAR_WORDS
    )


def _has_same_capitals(written: str, name: str) -> bool:
    """Return whether the text has capitals, and just where the name does, as `Lodz` for `Łódź`."""
    if written.islower():
        return False
    if written == name or (written + name).isascii():
        return written == name
    return list(map(str.isupper, written)) == list(map(str.isupper, name))


def _are_initials(acronym: str, title: str) -> bool:
    """Return whether the acronym's letters begin the title's first words, stop words aside."""
    words = split_words(title)
    initials = "".join(word.plain[:1] for word in words if word.plain not in STOP_WORDS)
    return len(acronym) > 1 and initials.startswith(acronym.replace(".", "").lower())
