"""Finds the spans of a text that a translation must leave letter for letter.

These are code, addresses, tags, placeholders such as %s, emoji, whatever the caller's own patterns
match, and words that the model's tokenizer cannot read.
"""

import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence

import regex

from seqserve.text.offsets import Span
from seqserve.translation.segment.masked_text import (
    INLINE_MASKS,
    INVISIBLE,
    JOINER,
    SPACELESS,
    Mask,
    ProtectedSpan,
)

BLOCK_TAGS = frozenset(
    """address article aside blockquote body br button caption dd details div dl dt fieldset
    figcaption figure footer form h1 h2 h3 h4 h5 h6 head header hr html legend li main nav ol option
    p pre script section select style summary table tbody td textarea tfoot th thead title tr
    ul""".split()
)

# In these patterns each repeat is bounded, or ends the match, so a search takes linear time.
_IN_URL = r"""[^\s<>"`(){}\[\]\u3000-\u303f\uff00-\uffef“”«»\p{Extended_Pictographic}]"""
_URL_RUN = rf"{_IN_URL}{{0,200}}"
# A URL may have brackets, but only in pairs.
_URL_TAIL = rf"(?:{_IN_URL}|\({_URL_RUN}\)|\[{_URL_RUN}\]|\{{{{1,3}}{_URL_RUN}\}}{{1,3}})*"
_NO_FINAL_PUNCTUATION = r"(?<![.,;:!?'’*])"
_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]{1,20}://"
_HOST_LABEL = r"[A-Za-z0-9-]{1,63}"
_PATH_NAME = r"[\w.~@%+=-]{1,200}"
_ATTRIBUTE_VALUE = r"""(?:"[^"]{0,2000}"|'[^']{0,2000}'|[^\s<>"']{1,2000})"""
_TOP_DOMAINS = "com|org|net|edu|gov|io|ai|dev|app|info|eu|uk|de|fr|ro|co|us|ca|ch|nl"
_FILE_SUFFIXES = (
    "bak|bin|cfg|conf|cpp|css|csv|docx?|exe|gif|gz|html?|ini|jar|jpe?g|js|json|lock|log|md|mp[34]|"
    "pdf|php|png|pptx?|py|rs|sh|sql|svg|tar|toml|ts|txt|xlsx?|xml|ya?ml|zip"
)
_BRACES = r"\{[^{}]{0,2000}+\}"
for _ in range(4):  # ICU's plurals and selects nest
    _BRACES = rf"\{{(?:[^{{}}]{{1,2000}}+|{_BRACES}){{0,40}}+\}}"
_PATTERNS = {
    "fence": r"(?m:^[ \t]*(?P<mark>`{3,}|~{3,})[^`\n]*\n)(?s:.*?)(?:(?m:^[ \t]*)(?P=mark)|\Z)",
    "raw": r"(?i:<(?P<raw>script|style|pre)\b[^<>]{0,2000}>(?s:.{0,20000}?)</(?P=raw)>)",
    "code": r"(?<!`)(?P<ticks>`{1,3})(?!`)(?:[^\n]|\n(?!\s*\n)){1,2000}?(?<!`)(?P=ticks)(?!`)"
    r"|(?i:<(?P<code>code|kbd|samp)\b[^<>]{0,2000}>(?s:.{0,2000}?)</(?P=code)>)",
    "url": rf"<{_SCHEME}[^\s<>]{{1,2000}}>|(?<![A-Za-z0-9+.-])"
    rf"(?:{_SCHEME}|www\.|mailto:|urn:|doi:(?=\d))(?=\S){_URL_TAIL}{_NO_FINAL_PUNCTUATION}",
    "link": r"\]\([^\s()]{1,2000}(?: \"[^\"\n]{0,200}\")?\)|!?\[(?=[^\[\]\n]{1,300}\]\([^\s()])",
    "mail": rf"<?(?<![A-Za-z0-9._%+-])[A-Za-z0-9._%+-]{{1,64}}"
    rf"@{_HOST_LABEL}(?:\.{_HOST_LABEL}){{1,8}}>?",
    "tag": r"</?(?P<name>[A-Za-z][\w:.-]{0,60}|\d{1,3})"
    rf"(?:\s+[\w:@.-]{{1,60}}(?:\s*=\s*{_ATTRIBUTE_VALUE})?){{0,40}}\s*/?>"
    r"|<!--(?s:.{0,2000}?)-->|<[!?][A-Za-z][^<>]{0,500}>|\{\\[^{}\n]{1,60}\}",
    "control": r"\x1b\[[0-?]{0,40}[ -/]{0,4}[@-~]|\x1b\][^\x07\x1b]{0,2000}(?:\x07|\x1b\\)"
    r"|[\x00-\x08\x0e-\x1f\x7f]",  # a terminal's colours and links, and any other
    "entity": r"&(?:[A-Za-z][A-Za-z0-9]{1,30}|#\d{1,7}|#[xX][0-9A-Fa-f]{1,6});",
    "printf": r"%[A-Z_][A-Z0-9_]{1,40}%|%%|(?<!\d)%(?:\(\w{1,60}\)|\d{1,2}\$)?[-+#0]{0,3}"
    r"(?:\d{1,3}|\*)?(?:\.\d{1,3})?(?:hh?|ll?|z)?[diufFeEgGxXoscrpa@]|(?<!\d)%(?:L?\d{1,2}|n\b)",
    "braces": rf"[$%#]?{_BRACES}",
    "variable": r"(?<![\w$])\$[A-Za-z_]\w{0,60}|\$\(\w{1,60}\)|\[X\d{1,6}X\]|(?<![\w@])@\w{2,40}",
    "redacted": r"\[[A-Z][A-Z0-9_]{0,63}_\d{1,9}\]",
    "path": rf"(?<![\w/.~\\:-])(?:(?:~|\.{{1,2}})?/(?=[\w.]){_PATH_NAME}(?:/{_PATH_NAME}){{0,40}}/?"
    r"|(?:[A-Za-z]:|\\)(?:\\(?:[\w.~$-]+(?: [\w().~$-]+){0,3}(?=\\)|[\w.~$-]+)){1,40}\\?"
    rf"|{_HOST_LABEL}(?:\.{_HOST_LABEL}){{0,4}}\.(?:{_TOP_DOMAINS})\b"
    rf"(?:[/:?](?=\w){_URL_TAIL})?"
    rf"|[A-Za-z0-9_][\w.-]{{0,100}}(?:[/\\][\w.-]{{1,100}}){{0,40}}"
    rf"\.(?:{_FILE_SUFFIXES})\b){_NO_FINAL_PUNCTUATION}",
    "identifier": r"(?<![\w-])(?:[A-Za-z][A-Za-z0-9]{0,40}(?:_[A-Za-z0-9]{1,40}){1,10}"
    r"|--[a-z][\w-]{1,40}(?:=\w+)?)|\\[nrt]",
    "emoji": r"(?:(?=\p{Regional_Indicator}|\p{Emoji}[\ufe0f\u20e3]"
    r"|(?![©®™‼⁉])\p{Extended_Pictographic})\X)++",
}
_PROTECTED = regex.compile("|".join(f"(?P<_{kind}>{part})" for kind, part in _PATTERNS.items()))
# Most sentences have none of these characters, and are spared the search above.
_MAY_BE_PROTECTED = regex.compile(
    r"[\x00-\x08\x0e-\x1f\x7f`~<>%{$\[@\\/_&\p{Extended_Pictographic}\p{So}\u20e3]|\w[.:]\w|--"
)
# A placeholder that stands for a count, such as %d or {itemCount}.
_COUNT = regex.compile(
    r"%.*[diufF]|%n|\W+(?:count|n|num\w*|\w*_?[cC]ount|total|amount)\W+", regex.S
)
_MAX_COUNT_CHARS = 80
# A word or a number. In a script with no spaces, and for anything else, it is one character.
_WORD = regex.compile(
    rf"(?:[[\p{{L}}\p{{M}}\p{{N}}\u00ad\u2060]--[{SPACELESS}]]|(?<=\d)[.,](?=\d))++|\X", regex.V1
)


def find_protected(
    text: str, is_lost: Callable[[str], bool], matches: Sequence[Span] = ()
) -> list[ProtectedSpan]:
    """Return the spans to protect, sorted and not overlapping.

    `is_lost` tells whether the model cannot read a character. `matches` are those of the caller's
    own patterns.
    """
    spans = [ProtectedSpan(start, end) for start, end in matches]
    if _MAY_BE_PROTECTED.search(text):
        for match in _PROTECTED.finditer(text):
            spans.append(ProtectedSpan(match.start(), match.end(), _mask_for(match)))
    spans += _unreadable_words(text, is_lost)
    return _merge_overlapping(spans)


def merge_with_markup(
    markup: list[ProtectedSpan], spans: list[ProtectedSpan], text: str
) -> list[ProtectedSpan]:
    """Return the spans of a text's markup and its other protected spans, as one sorted list.

    A span is cut wherever markup runs through it, and takes in all of a reference that it ends in.
    """
    merged = list(markup)
    for span in spans:
        start, end = span.start, span.end
        while text.startswith(JOINER, end):
            end += 1
        for tag in overlapping(markup, start, end):
            merged.append(span._replace(start=start, end=tag.start))
            start = tag.end
        merged.append(span._replace(start=start, end=end))
    return _merge_overlapping([span for span in merged if span.start < span.end])


def overlapping(spans: list[ProtectedSpan], start: int, end: int) -> list[ProtectedSpan]:
    """Return those of the sorted `spans` that have a character between `start` and `end`."""
    first = bisect_right(spans, start, key=lambda span: span.end)
    return spans[first : bisect_left(spans, end, key=lambda span: span.start)]


def _mask_for(match: "regex.Match[str]") -> Mask:
    if match["_fence"] or match["_raw"] or (match["name"] or "").lower() in BLOCK_TAGS:
        return Mask.BLOCK
    if match["_tag"] or match["_link"] or match["_control"]:
        return Mask.TAG
    if match["_emoji"]:
        return Mask.EMOJI
    if len(match[0]) < _MAX_COUNT_CHARS and _COUNT.fullmatch(match[0]):
        return Mask.NUMBER
    return Mask.WORD


def _unreadable_words(text: str, is_lost: Callable[[str], bool]) -> Iterator[ProtectedSpan]:
    """Yield each word that has a character which the model cannot read, or which is a mask."""
    lost = {
        character
        for character in set(unicodedata.normalize("NFC", text))
        if (character not in INVISIBLE and is_lost(character)) or character in INLINE_MASKS
    }
    if not lost:
        return
    for word in _WORD.finditer(text):
        if not lost.isdisjoint(unicodedata.normalize("NFC", word[0])):
            is_number = word[0][0].isnumeric() and word[0][-1].isnumeric()
            mask = Mask.NUMBER if is_number else Mask.WORD
            yield ProtectedSpan(word.start(), word.end(), mask, is_unreadable=True)


def _merge_overlapping(spans: list[ProtectedSpan]) -> list[ProtectedSpan]:
    """Sort the spans, and join those that overlap. The one that starts first gives the mask."""
    merged: list[ProtectedSpan] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end, span.is_unreadable)):
        if merged and span.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(span.end, merged[-1].end))
        else:
            merged.append(span)
    return merged
