"""Finds what a translation must leave letter for letter."""

import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

import regex

PATTERN_SECONDS = 1.0  # for a caller's pattern, on one text


class Kind(StrEnum):
    """Each value is the private-use character that hides such a span from the splitter."""

    WORD = "\ue000"
    NUMBER = "\ue001"
    TAG = "\ue002"
    EMOJI = "\ue003"
    MARK = "\ue004"  # a tag that alignment places
    BLOCK = "\n"  # it also ends a sentence


class Protected(NamedTuple):
    start: int
    end: int
    kind: Kind = Kind.WORD
    is_unreadable: bool = False


BLOCK_TAGS = frozenset(
    """address article aside blockquote body br button caption dd details div dl dt fieldset
    figcaption figure footer form h1 h2 h3 h4 h5 h6 head header hr html legend li main nav ol option
    p pre script section select style summary table tbody td textarea tfoot th thead title tr
    ul""".split()
)
# Fills a view where there is nothing to read: between lines that join, or after a reference.
JOINER = "\u2060"
INVISIBLE = (
    "\u00ad\u200b\u200c\u200d\u200e\u200f\u202a\u202b\u202c\u202d\u202e"
    "\u2060\u2066\u2067\u2068\u2069\ufeff"
)

# Each repeat is bounded, or ends the match, so time is linear.
_IN_URL = r"""[^\s<>"`(){}\[\]\u3000-\u303f\uff00-\uffef“”«»\p{Extended_Pictographic}]"""
_SOME = rf"{_IN_URL}{{0,200}}"
_URL_TAIL = rf"(?:{_IN_URL}|\({_SOME}\)|\[{_SOME}\]|\{{{{1,3}}{_SOME}\}}{{1,3}})*"
_NO_STOP = r"(?<![.,;:!?'’*])"
_SCHEME = r"[A-Za-z][A-Za-z0-9+.-]{1,20}://"
_LABEL = r"[A-Za-z0-9-]{1,63}"
_NAME = r"[\w.~@%+=-]{1,200}"
_VALUE = r"""(?:"[^"]{0,2000}"|'[^']{0,2000}'|[^\s<>"']{1,2000})"""
_DOMAINS = "com|org|net|edu|gov|io|ai|dev|app|info|eu|uk|de|fr|ro|co|us|ca|ch|nl"
_FILES = (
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
    rf"(?:{_SCHEME}|www\.|mailto:|urn:|doi:(?=\d))(?=\S){_URL_TAIL}{_NO_STOP}",
    "link": r"\]\([^\s()]{1,2000}(?: \"[^\"\n]{0,200}\")?\)|!?\[(?=[^\[\]\n]{1,300}\]\([^\s()])",
    "mail": rf"<?(?<![A-Za-z0-9._%+-])[A-Za-z0-9._%+-]{{1,64}}@{_LABEL}(?:\.{_LABEL}){{1,8}}>?",
    "tag": r"</?(?P<name>[A-Za-z][\w:.-]{0,60}|\d{1,3})"
    rf"(?:\s+[\w:@.-]{{1,60}}(?:\s*=\s*{_VALUE})?){{0,40}}\s*/?>"
    r"|<!--(?s:.{0,2000}?)-->|<[!?][A-Za-z][^<>]{0,500}>|\{\\[^{}\n]{1,60}\}",
    "entity": r"&(?:[A-Za-z][A-Za-z0-9]{1,30}|#\d{1,7}|#[xX][0-9A-Fa-f]{1,6});",
    "printf": r"%[A-Z_][A-Z0-9_]{1,40}%|%%|(?<!\d)%(?:\(\w{1,60}\)|\d{1,2}\$)?[-+#0]{0,3}"
    r"(?:\d{1,3}|\*)?(?:\.\d{1,3})?(?:hh?|ll?|z)?[diufFeEgGxXoscrpa@]|(?<!\d)%(?:L?\d{1,2}|n\b)",
    "braces": rf"[$%#]?{_BRACES}",
    "variable": r"(?<![\w$])\$[A-Za-z_]\w{0,60}|\$\(\w{1,60}\)|\[X\d{1,6}X\]|(?<![\w@])@\w{2,40}",
    "path": rf"(?<![\w/.~\\:-])(?:(?:~|\.{{1,2}})?/(?=[\w.]){_NAME}(?:/{_NAME}){{0,40}}/?"
    r"|(?:[A-Za-z]:|\\)(?:\\(?:[\w.~$-]+(?: [\w().~$-]+){0,3}(?=\\)|[\w.~$-]+)){1,40}\\?"
    rf"|{_LABEL}(?:\.{_LABEL}){{0,4}}\.(?:{_DOMAINS})\b(?:[/:?](?=\w){_URL_TAIL})?"
    rf"|[A-Za-z0-9_][\w.-]{{0,100}}(?:[/\\][\w.-]{{1,100}}){{0,40}}\.(?:{_FILES})\b){_NO_STOP}",
    "identifier": r"(?<![\w-])(?:[A-Za-z][A-Za-z0-9]{0,40}(?:_[A-Za-z0-9]{1,40}){1,10}"
    r"|--[a-z][\w-]{1,40}(?:=\w+)?)|\\[nrt]",
    "emoji": r"(?:(?=\p{Regional_Indicator}|\p{Emoji}[\ufe0f\u20e3]"
    r"|(?![©®™‼⁉])\p{Extended_Pictographic})\X)++",
}
_PROTECTED = regex.compile("|".join(f"(?P<_{name}>{one})" for name, one in _PATTERNS.items()))
# Most sentences have none of these, and need no search.
_MAY_HAVE_ONE = regex.compile(r"[`~<>%{$\[@\\/_&\p{Extended_Pictographic}\p{So}\u20e3]|\w[.:]\w|--")
_COUNT = regex.compile(
    r"%.*[diufF]|%n|\W+(?:count|n|num\w*|\w*_?[cC]ount|total|amount)\W+", regex.S
)
SPACELESS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(
    rf"(?:[[\p{{L}}\p{{M}}\p{{N}}\u00ad\u2060]--[{SPACELESS}]]|(?<=\d)[.,](?=\d))++|\X", regex.V1
)


def find_protected(
    text: str, is_lost: Callable[[str], bool], patterns: Sequence["regex.Pattern[str]"] = ()
) -> list[Protected]:
    """In order, and apart. `is_lost` says whether the model cannot read a character.

    Raises TimeoutError if one of `patterns` takes too long.
    """
    found = [
        Protected(*match.span())
        for pattern in patterns
        for match in pattern.finditer(text, timeout=PATTERN_SECONDS, concurrent=True)
        if match[0].strip()
    ]
    if _MAY_HAVE_ONE.search(text):
        found += (
            Protected(match.start(), match.end(), _kind(match))
            for match in _PROTECTED.finditer(text)
        )
    return _joined([*found, *_unreadable(text, is_lost)])


def beside(structure: list[Protected], spans: list[Protected], text: str) -> list[Protected]:
    """Both, in order. A span gives way to markup, and takes all of a reference that it ends in."""
    found = list(structure)
    for span in spans:
        start, end = span.start, span.end
        while text.startswith(JOINER, end):
            end += 1
        first = bisect_right(structure, start, key=lambda one: one.end)
        for own in structure[first : bisect_left(structure, end, key=lambda one: one.start)]:
            found.append(span._replace(start=start, end=own.start))
            start = own.end
        found.append(span._replace(start=start, end=end))
    return _joined([one for one in found if one.start < one.end])


def _kind(match: "regex.Match[str]") -> Kind:
    if match["_fence"] or match["_raw"] or (match["name"] or "").lower() in BLOCK_TAGS:
        return Kind.BLOCK
    if match["_tag"] or match["_link"]:
        return Kind.TAG
    if match["_emoji"]:
        return Kind.EMOJI
    return Kind.NUMBER if len(match[0]) < 80 and _COUNT.fullmatch(match[0]) else Kind.WORD


def _unreadable(text: str, is_lost: Callable[[str], bool]) -> Iterator[Protected]:
    """A letter or digit takes its word along, in a script that has words."""
    characters = set(unicodedata.normalize("NFC", text))
    lost = {c for c in characters if (c not in INVISIBLE and is_lost(c)) or c in _HIDERS}
    for word in _WORD.finditer(text) if lost else ():
        if not lost.isdisjoint(unicodedata.normalize("NFC", word[0])):
            kind = Kind.NUMBER if word[0][0].isnumeric() and word[0][-1].isnumeric() else Kind.WORD
            yield Protected(word.start(), word.end(), kind, is_unreadable=True)


_HIDERS = {kind.value for kind in Kind} - {Kind.BLOCK.value}


def _joined(spans: list[Protected]) -> list[Protected]:
    found: list[Protected] = []
    for span in sorted(spans, key=lambda one: (one.start, -one.end, one.is_unreadable)):
        if found and span.start < found[-1].end:
            found[-1] = found[-1]._replace(end=max(span.end, found[-1].end))
        else:
            found.append(span)
    return found
