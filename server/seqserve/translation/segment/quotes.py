"""Tells where a chunk must not begin, since a summary would give a quote to the wrong speaker."""

import regex

_QUOTE_MARK = regex.compile(r'["“”„«»]')
_QUOTED = regex.compile(r'["“„«][^"“”„«»]*+["”“»]?')
_SAYS = r"(?:said|says|added|adds|asked|told|tells|wrote|writes|explained|replied|continued)"
_PRONOUN = r"(?:[Hh]e|[Ss]he|[Tt]hey)"
_NAMED_SPEAKER = regex.compile(
    rf"\b(?!{_PRONOUN}\b)\p{{Lu}}\w+,? {_SAYS}\b|\b(?:said|says|added|according to) \p{{Lu}}"
)
_PRONOUN_SPEAKER = regex.compile(rf"\b{_PRONOUN} (?:\w+ )?{_SAYS}\b")
_SEARCHED_CHARS = 600  # of a paragraph's start


def needs_what_precedes(text: str) -> bool:
    """Return whether a sentence or a paragraph quotes someone whom only the text before it names.

    It starts with a quote and names no speaker, or its first speaker is `he`, `she` or `they`.
    """
    narration = _QUOTED.sub(" ", text[:_SEARCHED_CHARS])
    named, unnamed = _NAMED_SPEAKER.search(narration), _PRONOUN_SPEAKER.search(narration)
    if unnamed and not regex.search(r"\p{Lu}\p{Ll}+ \p{Lu}|[.!?]\s", narration[: unnamed.start()]):
        return not named or unnamed.start() < named.start()
    return bool(_QUOTE_MARK.match(text)) and not named


def ends_in_quote(text: str, starts_in_quote: bool) -> bool:
    """Return whether a quote is still open at the end of a sentence or a paragraph."""
    is_open = starts_in_quote
    for mark in _QUOTE_MARK.finditer(text):
        before, after = text[mark.start() - 1 : mark.start()], text[mark.end() : mark.end() + 1]
        is_opening = (not before or before.isspace() or before in "([:") and after.strip() != ""
        is_open = mark[0] in "„«" or (is_opening and mark[0] not in "”»")
    return is_open
