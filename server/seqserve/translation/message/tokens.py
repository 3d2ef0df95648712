"""Finds what is not words in an interface string: each kind of placeholder, tags and escapes."""

from collections.abc import Iterator
from enum import Enum
from functools import cache
from typing import NamedTuple

import regex

from seqserve.translation.message.icu import CHOICE_START, parse_choice

_STAR = r"\*(?:\d{1,2}\$)?"
_CONVERSION = (
    rf"(?:\d{{1,3}}|{_STAR})?(?:\.(?:\d{{1,3}}|{_STAR})?)?"
    r"(?:(?:hh?|ll?|[LjztqZ])?[diouxXfFeEgGaAcCsSprnm@]|<PRI\w{1,12}>|[bBqtTvw])"
)
_ARGUMENT = r"(?:\d{1,2}\$|\([\w.]{1,60}\)|\[\d\])"
_DIRECTIVE = rf"%{_ARGUMENT}?[-+#0',]{{0,4}}{_CONVERSION}"
# Where a string is known to be printf's, `% d` is a directive. Elsewhere it is "100% done".
_ANY_DIRECTIVE = rf"%{_ARGUMENT}?[-+#0', I]{{0,4}}{_CONVERSION}"
_IN_BRACES = r"(?:[^{}]{1,500}+|\{(?:[^{}]{1,500}+|\{[^{}]{0,500}+\}){0,9}+\}){0,20}+"
_IN_TAG = r"""(?:[^<>"']{1,500}+|"[^"]{0,2000}+"|'[^']{0,2000}+'){0,60}+"""


class Kind(Enum):
    """The kinds of token, each with its pattern. Where two match, the earlier is taken."""

    CHOICE = CHOICE_START  # {n, plural, one {…} other {…}}
    CODE = r"(?i:<(?P<code>code|kbd|samp)\b[^<>]{0,500}>(?s:.{0,2000}?)</(?P=code)>)"
    ADDRESS = rf"""\b(?:https?|ftp)://(?:[^\s<>"'{{}}|]|\{{{_IN_BRACES}\}})+(?<![.,;:!?)])"""
    TAG = rf"<(?P<slash>/?)(?P<name>[A-Za-z][\w:.-]{{0,60}}+|\d{{1,3}})(?=[\s/>]){_IN_TAG}>"
    PERCENT_SIGN = r"%%"
    APOSTROPHE = r"''"
    APPLE_VARIABLE = r"%(?:\d\$)?#@\w{1,60}@"  # %#@files@
    RUBY = rf"%\{{{_IN_BRACES}\}}|%<\w{{1,60}}>[-+#0.\d]{{0,8}}[a-z]"  # %{name}, %<n>d
    SYMFONY = r"%[A-Za-z_]\w{2,40}%(?![%\w])"  # %count%
    PRINTF = rf"(?<!\d){_DIRECTIVE}"  # %s, %2$d, %(name)s, %.*s
    QT = r"%L?\d{1,2}"  # %1
    I18NEXT_NESTING = r"\$t\((?:[^()]{1,500}+|\([^()]{0,500}+\)){1,9}+\)"  # $t(key)
    VUE_LINK = r"(?<!\w)@(?:\.\w{1,20})?:(?:\([\w.-]{1,200}\)|[\w.-]{0,200}\w)"  # @:key
    QUOTED_BRACES = r"(?<!\w)'[{}][^'\s]{0,80}'"  # ICU's way to write a brace
    BRACES = rf"[$#]?\{{{_IN_BRACES}\}}"  # {name}, {0}, {{name}}, ${name}
    DOLLAR = r"\$[A-Za-z_]\w{0,60}\$?|\$\d(?!\d|[.,]\d)"  # $name, $NAME$, $1
    LARAVEL = r"(?<![\w:/]):[A-Za-z][A-Za-z_]{1,40}\b(?!:)"  # :name
    OPTION = r"(?<![^\s\[(,'\"])--?[A-Za-z](?:[\w-]{0,40}=[\w<>-]{1,40}|(?<=--.)[\w-]{1,40}|\b)"
    SEPARATOR = r"\|(?:\s?[\[\]][-\w*,]{1,20}[\[\]])?"  # of Symfony's and Laravel's plural forms
    COLUMN_GAP = r"(?<=[^\s.!?]) {2,}+(?=\S)"
    NUMBER_SIGN = r"#"  # the count, in a branch of ICU's plural
    LONE_BRACE = r"[{}]"


NOT_PLACEHOLDERS = (Kind.PERCENT_SIGN, Kind.APOSTROPHE, Kind.COLUMN_GAP)
_DIRECTIVES = regex.compile(rf"%%|{_ANY_DIRECTIVE}")
_UNNUMBERED = regex.compile(
    rf"%(?!{_ARGUMENT}|[%m]){_DIRECTIVE[1:]}|(?<!\{{)\{{(?:[:!][^{{}}]*)?\}}"
)
_COUNT = regex.compile(
    r"%[^{<]*[diu]|%.*<PRI\w+>|%n|#|\{\w+, *number.*"
    r"|\W+(?:count|n|num\w*|\w*_?[cC]ount|total|amount)\W+[sd]?",
    regex.S,
)


class MessageToken(NamedTuple):
    """A span of a message that is not words."""

    start: int
    end: int
    kind: Kind
    text: str
    tag_name: str = ""

    @property
    def is_positional(self) -> bool:
        """True if it takes the next argument, as %s and {} do, so that its order matters."""
        return self.kind is not Kind.CHOICE and bool(_UNNUMBERED.search(self.text))

    @property
    def looks_like_a_count(self) -> bool:
        return self.kind not in (Kind.CHOICE, Kind.TAG) and bool(_COUNT.fullmatch(self.text[:80]))


def find_tokens(text: str, is_printf: bool = False) -> Iterator[MessageToken]:
    """Yield a message's tokens, with a choice as one. Raises MarkupError if one is broken."""
    position, pattern = 0, _any_token(is_printf)
    while match := pattern.search(text, position):
        kind = Kind[match.lastgroup]
        position = parse_choice(text, match.start()).end if kind is Kind.CHOICE else match.end()
        name = match["name"] or ""
        yield MessageToken(match.start(), position, kind, text[match.start() : position], name)


def with_numbered_arguments(text: str) -> str:
    """Return a printf format with `%1$s` for `%s`, so that a translation may change their order.

    It comes back as it is if it has one argument, or one that cannot simply be numbered.
    """
    directives = [match[0] for match in _DIRECTIVES.finditer(text) if match[0] not in ("%%", "%m")]
    if len(directives) < 2 or any(regex.search(r"[$*(]|#@", found) for found in directives):
        return text
    numbers = iter(range(1, len(directives) + 1))

    def numbered(match: "regex.Match[str]") -> str:
        return match[0] if match[0] in ("%%", "%m") else f"%{next(numbers)}${match[0][1:]}"

    return str(_DIRECTIVES.sub(numbered, text))


def without_needless_numbers(source: str, translation: str) -> str:
    """Undo `with_numbered_arguments` of `source` in its translation, if that kept their order."""
    numbers = [int(number) for number in regex.findall(r"%(\d+)\$", translation)]
    if with_numbered_arguments(source) == source or numbers != sorted(numbers):
        return translation
    return str(regex.sub(r"%\d+\$", "%", translation))


@cache
def _any_token(is_printf: bool) -> "regex.Pattern[str]":
    patterns = {kind: kind.value for kind in Kind}
    if is_printf:
        del patterns[Kind.SYMFONY]
        patterns[Kind.PRINTF] = _ANY_DIRECTIVE
    return regex.compile("|".join(f"(?P<{kind.name}>{part})" for kind, part in patterns.items()))
