"""Describes a message's patterns to a `MarkupBuilder`, with the escapes of their framework."""

import html
import re
from functools import partial

import regex

from seqserve.translation.markup.builder import MarkupBuilder
from seqserve.translation.message.patterns import Pattern
from seqserve.translation.message.skeleton import skeleton_of
from seqserve.translation.message.tokens import Kind, MessageToken
from seqserve.translation.segment.masked_text import Escape, Mask
from seqserve.translation.segment.protect import BLOCK_TAGS

_REFERENCE = re.compile(r"&(?:[A-Za-z]\w{1,30}|#\w{1,7});")
_STRFTIME = re.compile(r"%[-_0^EO]?[YyBbHIMUWZ](?![A-Za-z_])")
_DATE_FIELDS = re.compile(
    r"(?:yy(?:yy)?|YY(?:YY)?|[ML]{2,5}|[dDE]{2,5}|HH|hh|mm|ss|SSS|zzz+|ZZ+|[TZ])+"
)
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]+|[^\P{L}A-Za-z]")
_BLOCKS = BLOCK_TAGS - {"button"}


def describe(builder: MarkupBuilder, patterns: list[tuple[int, Pattern]], syntax: str) -> None:
    """Describe one message's patterns, each of which is at that offset of the builder's source."""
    tokens = [token for _, pattern in patterns for token in pattern.tokens]
    has_references = any(_REFERENCE.search(pattern.text) for _, pattern in patterns)
    spellings = _spellings(tokens, syntax, has_references)
    builder.overlay.has_same_markup = partial(has_same_skeleton, syntax == "printf")
    for offset, pattern in patterns:
        if not _is_prose(pattern, syntax):
            continue
        spelt = spellings
        if pattern.accelerator is not None:
            mark = pattern.text[pattern.accelerator]
            spelt = spellings | {mark: mark * 2}
        any_of = "|".join(map(regex.escape, spelt)) or "(?!)"
        escape = Escape(regex.compile(any_of), spelt.__getitem__)
        _PatternReader(builder, offset, pattern, escape, has_references).read()


def has_same_skeleton(is_printf: bool, source: str, translation: str) -> bool:
    """Return whether a pattern's translation would format as the pattern does."""
    return skeleton_of(source, is_printf) == skeleton_of(translation, is_printf)


def _spellings(tokens: list[MessageToken], syntax: str, has_references: bool) -> dict[str, str]:
    """Return how the model's characters must be written, so that they stay text."""
    kinds = {token.kind for token in tokens}
    spellings = {}
    if syntax == "printf" or kinds & {Kind.PRINTF, Kind.PERCENT_SIGN}:
        spellings["%"] = "%%"
    has_braces = any(re.match(r"\{(?!\{)", token.text) for token in tokens)
    if syntax == "java" or (has_braces and Kind.APOSTROPHE in kinds):
        spellings["'"] = "''"
    elif has_braces or Kind.TAG in kinds:
        # In ICU and Java, ' would turn a placeholder off. This one is text in every framework.
        spellings["'"] = "’"
    if has_references:
        spellings |= {character: html.escape(character) for character in "&<>"}
    return spellings


def _is_prose(pattern: Pattern, syntax: str) -> bool:
    """False for a date's format, such as `%B %e, %Y at %H:%M` or `MMM d, yyyy`."""
    if syntax != "printf" and _STRFTIME.search(pattern.text) and pattern.text.count("%") > 1:
        return False
    if "://" in pattern.text or pattern.accelerator is not None:
        return True
    words = _WORD.findall(re.sub(r"'[^']{0,40}'|\[[^\[\]]{0,40}\]", " ", pattern.text))
    fields = [word for word in words if _DATE_FIELDS.fullmatch(word)]
    if fields:
        return bool(set(words) - {*fields, "Do"})
    return bool(_WORD.search(pattern.text))


class _PatternReader:
    def __init__(
        self,
        builder: MarkupBuilder,
        offset: int,
        pattern: Pattern,
        escape: Escape,
        has_references: bool,
    ) -> None:
        self._builder, self._offset, self._pattern = builder, offset, pattern
        self._escape, self._has_references = escape, has_references
        self._paired = _paired_tags(pattern.tokens)

    def read(self) -> None:
        position = 0
        for token in self._pattern.tokens:
            self._add_words(position, token.start)
            self._add_token(token)
            position = token.end
        self._add_words(position, len(self._pattern.text))

    def _add_words(self, start: int, end: int) -> None:
        builder, offset, mark = self._builder, self._offset, self._pattern.accelerator
        if mark is not None and start <= mark < end:
            builder.add_text(offset + start, offset + mark, self._escape, self._has_references)
            start, key = mark + 2, self._pattern.text[mark + 1]
            builder.add_character(offset + mark, offset + start, key, self._escape)
        builder.add_text(offset + start, offset + end, self._escape, self._has_references)

    def _add_token(self, token: MessageToken) -> None:
        builder, pattern = self._builder, self._pattern
        start, end = self._offset + token.start, self._offset + token.end
        if token.kind in (Kind.SEPARATOR, Kind.COLUMN_GAP) or token.tag_name.lower() in _BLOCKS:
            return  # it ends a sentence
        if token.kind in (Kind.PERCENT_SIGN, Kind.APOSTROPHE):
            builder.add_character(start, end, token.text[0], self._escape)
        elif token in self._paired:
            builder.add_tag(start, end, "close" if token.text[1] == "/" else "open", token.tag_name)
        else:
            is_count = token == pattern.count_token
            is_number = is_count or token.looks_like_a_count
            builder.add_protected(start, end, Mask.NUMBER if is_number else Mask.WORD)
            if is_count and pattern.plural_count is not None:
                builder.overlay.counts[start] = pattern.plural_count
            if token.is_positional:
                builder.overlay.positional.append(start)


def _paired_tags(tokens: list[MessageToken]) -> set[MessageToken]:
    """Return the tags that have a partner. Any other, as in `copy <file>`, stands for a word."""
    paired: set[MessageToken] = set()
    open_by_name: dict[str, list[MessageToken]] = {}
    for token in tokens:
        if token.kind is not Kind.TAG or token.text.endswith("/>"):
            continue
        opened = open_by_name.setdefault(token.tag_name, [])
        if token.text[1] != "/":
            opened.append(token)
        elif opened:
            paired |= {opened.pop(), token}
    return paired
