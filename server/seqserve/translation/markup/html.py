"""Reads HTML, as leniently as a browser does, with the standard library's tokenizer."""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby

import regex

from seqserve.text.languages import is_same_language
from seqserve.translation.markup.builder import (
    ESCAPE_BARE_ATTRIBUTE,
    ESCAPE_QUOTED_ATTRIBUTE,
    ESCAPE_TEXT,
    ROLES,
    ElementRules,
    MarkupBuilder,
)
from seqserve.translation.markup.html_patches import patches_of
from seqserve.translation.markup.html_tokens import ATTRIBUTE, VOID, HtmlToken, HtmlTokenizer
from seqserve.translation.segment.masked_text import Mask
from seqserve.translation.segment.protect import BLOCK_TAGS

INLINE_ELEMENTS = frozenset(
    """a abbr acronym b bdi bdo big cite code data del dfn em font i img input ins kbd mark math
    nobr output q ruby s samp small span strike strong sub sup svg time tt u var wbr""".split()
)
# With these and BLOCK_TAGS, every standard element that is not inline is known.
_OTHER_BLOCKS = VOID | frozenset(
    """audio canvas center colgroup datalist dialog hgroup iframe menu noscript object optgroup
    picture rp rt search template video""".split()
)
_NEVER_TRANSLATED = frozenset("code kbd math pre samp script style svg textarea var".split())
# These need no end tag, since the next element of the same name ends them.
_ENDED_BY_SIBLING = frozenset("dd dt li option p td th tr".split())
_TEXT_ATTRIBUTES = frozenset("alt aria-description aria-label label placeholder title".split())
_META_WITH_TEXT = regex.compile(r"(?:og:|twitter:)?(?:description|title)", regex.I)
_SENTENCE_GOES_ON = regex.compile(r"\s*\p{Ll}")
_UNFINISHED_TAG = regex.compile(r"<[A-Za-z/!?]")


@dataclass
class _Suspended:
    """An ignored element, while an element in it that has translate="yes" is read."""

    name: str  # of the inner element
    ignored: HtmlToken
    open_in_ignored: Counter[str]
    depth: int = 1  # of elements with that name


class HtmlReader:
    """Describes HTML to a builder. It can be fed in parts, as the tags within Markdown come."""

    def __init__(
        self, builder: MarkupBuilder, rules: ElementRules, view: str, is_in_sentence: bool = False
    ) -> None:
        """`view` is the source as it is tokenized, with any other language's syntax hidden."""
        self._builder, self._view, self._is_in_sentence = builder, view, is_in_sentence
        self._rules = rules._replace(
            ignored={name.lower() for name in rules.ignored},
            splitting={name.lower() for name in rules.splitting},
            non_splitting={name.lower() for name in rules.non_splitting},
        )
        self._among_words: set[int] = set()  # the starts of the tags of buttons and the like
        # For each open element with translate="yes" in an ignored one: what to go back to.
        self._suspended: list[_Suspended] = []
        self._ignored: HtmlToken | None = None  # the start tag of the element that it is skipping
        self._open_in_ignored = Counter[str]()  # the elements that are open inside that one

    @property
    def is_ignoring(self) -> bool:
        """True inside an element whose content is not translated."""
        return self._ignored is not None

    def read(self, start: int, end: int) -> None:
        """Read this span of the builder's source. Raises MarkupError."""
        tokens = self._tokenize(start, end)
        token_ends = [*(token.start for token in tokens[1:]), end]
        self._among_words = _tags_among_words(self._view, tokens, token_ends)
        for token, token_end in zip(tokens, token_ends, strict=False):
            if not self._follow_exception(token, token_end) and not self._skip_if_ignored(
                token, token_end
            ):
                self._add(token, token_end)

    def _follow_exception(self, token: HtmlToken, end: int) -> bool:
        """Return whether the token is a tag of an element that translate="yes" takes out of an
        ignored one, and stop or go on ignoring."""
        ignored = self._ignored
        if ignored and token.kind == "start" and token.attributes.get("translate") == "yes":
            if self._is_inline(ignored):
                self._builder.add_protected(ignored.start, end, Mask.TAG)
            self._suspended.append(_Suspended(token.name, ignored, self._open_in_ignored))
            self._ignored, self._open_in_ignored = None, Counter()
            return True
        if ignored or not self._suspended or token.name != self._suspended[-1].name:
            return False
        suspended = self._suspended[-1]
        suspended.depth += {"start": 1, "end": -1}.get(token.kind, 0)
        if suspended.depth == 0:
            self._suspended.pop()
            self._ignored = suspended.ignored._replace(start=token.start)
            self._open_in_ignored = suspended.open_in_ignored
        return suspended.depth == 0

    def _tokenize(self, start: int, end: int) -> list[HtmlToken]:
        builder = self._builder
        text = self._view[start:end]
        tokenizer = HtmlTokenizer(text, start)
        try:
            # It is never closed, since it would then search again from each unfinished tag.
            tokenizer.feed(text)
        except AssertionError:
            raise builder.error("a <![ section is malformed", tokenizer.position) from None
        unread = tokenizer.position
        if _UNFINISHED_TAG.match(builder.source, unread, end) and not tokenizer.cdata_elem:
            # A browser shows nothing of a tag or a comment that the text ends in.
            tokenizer.tokens.append(HtmlToken(unread, "unfinished"))
        elif unread < end:
            tokenizer.tokens.append(HtmlToken(unread, "text"))
        return tokenizer.tokens

    def _skip_if_ignored(self, token: HtmlToken, end: int) -> bool:
        """Return whether the token belongs to an ignored element, and note where that one ends."""
        ignored, open_inside = self._ignored, self._open_in_ignored
        if not ignored:
            return False
        has_same_name = token.name == ignored.name
        is_next_sibling = (
            token.kind == "start"
            and has_same_name
            and token.name in _ENDED_BY_SIBLING
            and not open_inside.total()
        )
        if token.kind == "end" and open_inside[token.name]:
            open_inside[token.name] -= 1
        elif token.kind == "end" or is_next_sibling:
            # Its own end tag ends it. So does its parent's, which is then no part of it.
            is_its_end_tag = has_same_name and token.kind == "end"
            if self._is_inline(ignored):
                self._builder.add_protected(ignored.start, end if is_its_end_tag else token.start)
            self._ignored = None
            open_inside.clear()
            return is_its_end_tag
        elif token.kind == "start":
            open_inside[token.name] += 1
        return True

    def _add(self, token: HtmlToken, end: int) -> None:
        builder, (start, kind, name, attributes) = self._builder, token
        is_ignored = (
            name in _NEVER_TRANSLATED
            or name in self._rules.ignored
            or (attributes.get("translate") or "").lower() == "no"
            or "notranslate" in (attributes.get("class") or "").split()
            or self._is_foreign_phrase(token)
        )
        if kind == "text":
            self._add_text(start, end)
        elif kind == "start" and is_ignored:
            self._ignored = token
        elif kind == "comment" or name == "wbr" or (name == "br" and self._is_soft_break(end)):
            builder.add_tag(start, end, "point")
        elif self._is_inline(token):
            builder.add_tag(start, end, ROLES[kind], name)
        if attributes and not is_ignored:
            self._add_attributes(token, end)
        if kind == "start" and not is_ignored:
            builder.overlay.patches += patches_of(builder.source, token, end, self._rules)

    def _add_text(self, start: int, end: int) -> None:
        """Where the view differs from the source, it hides syntax, such as a shortcode."""
        builder, source = self._builder, self._builder.source
        if self._view is not source and self._view[start:end] != source[start:end]:
            for is_same, run in groupby(range(start, end), lambda at: self._view[at] == source[at]):
                offsets = list(run)
                if is_same:
                    builder.add_text(offsets[0], offsets[-1] + 1, ESCAPE_TEXT)
                else:
                    builder.add_protected(offsets[0], offsets[-1] + 1, Mask.TAG)
        else:
            builder.add_text(start, end, ESCAPE_TEXT)

    def _is_foreign_phrase(self, token: HtmlToken) -> bool:
        language, source = token.attributes.get("lang"), self._rules.source_language
        is_other = language and source and not is_same_language(language, source)
        return bool(is_other) and token.name in INLINE_ELEMENTS

    def _is_inline(self, token: HtmlToken) -> bool:
        rules, name = self._rules, token.name
        if name in rules.splitting:
            return False
        if name in INLINE_ELEMENTS or name in rules.non_splitting:
            return True
        if token.start in self._among_words or (self._is_in_sentence and _may_be_inline(name)):
            return True
        return name in rules.ignored and name not in BLOCK_TAGS

    def _is_soft_break(self, end: int) -> bool:
        """Return whether the sentence goes on after the <br> that ends at this offset."""
        if "br" in self._rules.splitting:
            return False
        return bool(_SENTENCE_GOES_ON.match(self._builder.source, end))

    def _add_attributes(self, token: HtmlToken, end: int) -> None:
        """Add the values of those attributes that a person reads."""
        values, names = token.attributes, _TEXT_ATTRIBUTES
        if token.name == "input" and values.get("type") in ("button", "reset", "submit"):
            names |= {"value"}
        if _META_WITH_TEXT.fullmatch(values.get("name") or values.get("property") or ""):
            names |= {"content"}
        for match in ATTRIBUTE.finditer(self._builder.source, token.start + 1, end):
            if match["name"].lower() not in names:
                continue
            for group, escape in (
                ("quoted", ESCAPE_QUOTED_ATTRIBUTE),
                ("bare", ESCAPE_BARE_ATTRIBUTE),
            ):
                if match[group] is not None:
                    self._builder.attributes.add_text(match.start(group), match.end(group), escape)


def read(builder: MarkupBuilder, start: int, end: int, rules: ElementRules) -> None:
    """Describe this span of the builder's source as HTML. Raises MarkupError."""
    HtmlReader(builder, rules, builder.source).read(start, end)


def _may_be_inline(name: str) -> bool:
    """True for a button, a label or a custom element, which is inline only among words."""
    return name in ("button", "label") or (name not in BLOCK_TAGS and name not in _OTHER_BLOCKS)


def _tags_among_words(text: str, tokens: list[HtmlToken], ends: list[int]) -> set[int]:
    """Return the starts of the tags of each element that may be inline and is beside words."""

    def is_words(index: int) -> bool:
        token = tokens[index] if 0 <= index < len(tokens) else None
        return bool(token and token.kind == "text" and text[token.start : ends[index]].strip())

    starts: set[int] = set()
    open_by_name: dict[str, list[int]] = {}
    for index, token in enumerate(tokens):
        if not token.name or token.name in INLINE_ELEMENTS or not _may_be_inline(token.name):
            continue
        opened = open_by_name.setdefault(token.name, [])
        if token.kind == "start":
            opened.append(index)
        elif token.kind == "empty" or opened:
            first = index if token.kind == "empty" else opened.pop()
            if is_words(first - 1) or is_words(index + 1):
                starts |= {tokens[first].start, token.start}
    return starts
