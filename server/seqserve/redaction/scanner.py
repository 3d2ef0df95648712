"""Scans an instance's texts in a helper's worker, since a caller's patterns can cost anything."""

from collections.abc import Iterator, Sequence
from typing import Any

import regex

from seqserve.catalog.coarse_types import coarse_types, label_type
from seqserve.contract.annotation import SUSPECT_TYPE, UNREADABLE_TYPE
from seqserve.redaction.finds import Find
from seqserve.redaction.identifiers import find_identifiers
from seqserve.redaction.names import is_plausible_name, name_spans
from seqserve.redaction.policy import PERSON, type_name
from seqserve.redaction.repeats import with_repeats
from seqserve.text.patterns import PATTERN_SECONDS, TOO_SLOW, PatternError, compile_pattern

_CAPITAL_IN_SENTENCE = regex.compile(r"\p{Ll},? \p{Lu}\p{Ll}")


class Scanner:
    """The calls of the helper for redaction."""

    def __init__(self) -> None:
        # The libraries read their tables now, so that the workers share them.
        is_plausible_name("Ann", 0, is_text_cased=True)
        find_identifiers("0171 234 5678, 171 234 567")

    def scan(
        self,
        texts: list[str],
        mentions: list[list[Any]],
        types: list[str],
        patterns: list[tuple[str, str]],
    ) -> dict[str, Any]:
        """Return the `finds` in each of an instance's texts, or the `problem` with a pattern.

        `mentions` has the annotator's for each text, as a start, an end, types and a probability.
        """
        try:
            compiled = [(name, compile_pattern(source)) for name, source in patterns]
            finds_by_text = [
                [
                    *_pattern_finds(text, compiled),
                    *(find for find in find_identifiers(text) if find.type in types),
                    *_mention_finds(text, text_mentions, types),
                ]
                for text, text_mentions in zip(texts, mentions, strict=True)
            ]
        except TimeoutError:
            return {"problem": TOO_SLOW}
        except PatternError as error:
            return {"problem": f"has one that {error}"}
        return {"finds": with_repeats(texts, finds_by_text)}


def _pattern_finds(text: str, patterns: list[tuple[str, "regex.Pattern[str]"]]) -> Iterator[Find]:
    for name, pattern in patterns:
        for match in pattern.finditer(text, timeout=PATTERN_SECONDS):
            if match[0].strip():
                yield Find(match.start(), match.end(), name, match[0])


def _mention_finds(text: str, mentions: list[Any], types: list[str]) -> Iterator[Find]:
    # A type may be named as the tagger labels it, as in LOC, or in full, as in LOCATION.
    wanted = {type_name(label_type(name)): name for name in types}
    is_cased = _CAPITAL_IN_SENTENCE.search(text) is not None
    for start, end, mention_types, probability in mentions:
        name = next((wanted[name] for name in _names_for(mention_types) if name in wanted), None)
        if name == PERSON:
            is_suspect = SUSPECT_TYPE in mention_types
            if not is_suspect or is_plausible_name(text[start:end], probability, is_cased):
                for first, last in name_spans(text, start, end):
                    yield Find(first, last, PERSON, "", probability)
        elif name:
            yield Find(start, end, name, text[start:end].casefold(), probability)


def _names_for(mention_types: Sequence[str]) -> list[str]:
    """Return the types by which a request can name a mention. A catalog's `actor` is a PERSON."""
    if UNREADABLE_TYPE in mention_types:  # nothing says that it is no name
        return [PERSON]
    names = [*map(label_type, mention_types), *sorted(coarse_types(tuple(mention_types)))]
    return [type_name(name) for name in names]
