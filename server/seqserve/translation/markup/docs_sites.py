"""The syntax that MkDocs, Docusaurus, MDX, MyST and Hugo add to Markdown.

No one parser knows it all. So a `SiteView` rewrites it as CommonMark of the same length, whose
offsets are those of the source. An admonition becomes a list item that begins with a heading, since
its body is indented as an item's is, and syntax inside a sentence becomes a word:

    !!! note "The garden"          -  #      The garden
        It is big :fire:               It is big xxxxxx
"""

from bisect import bisect_left
from typing import NamedTuple

import regex

from seqserve.text.offsets import Span
from seqserve.translation.segment.masked_text import Escape, Mask, ProtectedSpan

_FILLER = "\u01bf"  # a letter that no syntax has, so the view differs wherever it hides some
_INDENT = r"^[ \t>]*+(?:(?:[-*+]|\d{1,9}\.)[ \t]++)?\K"
_LINE_END = r"[ \t]*+(?=\r?$)"
# MyST's directives whose body is Markdown. The first kind has a title, and the second an argument.
_PROSE_DIRECTIVES = (
    "admonition|attention|card|card-footer|card-header|caution|centered|danger|dropdown|epigraph|"
    "error|grid-item-card|highlights|hint|important|list-table|margin|note|pull-quote|rubric|"
    "seealso|sidebar|tab|tab-item|table|tip|todo|toggle|topic|warning"
)
_CONTAINER_DIRECTIVES = (
    "button-link|button-ref|card-carousel|compound|container|deprecated|div|figure|figure-md|grid|"
    "grid-item|hlist|only|tab-set|versionadded|versionchanged|versionremoved"
)
# A directive's options are a block of YAML, or lines such as `:width: 50%`, which may run on.
_DIRECTIVE_OPTIONS = (
    r"\r?\n[ \t]*+---[ \t]*+(?:\r?\n(?![ \t]*+---)[^\r\n]*+){0,50}+\r?\n[ \t]*+---++"
    r"|(?:\r?\n(?P<margin>[ \t]*+):[\w-]++:[^\r\n]*+(?:\r?\n(?P=margin)[ \t]++\S[^\r\n]*+)*+)*+"
)
_CALLOUT_LABELS = "BUG|CAUTION|DANGER|EXAMPLE|HINT|IMPORTANT|INFO|NEW|NOTE|QUESTION|TIP|WARNING"
_MATH_ENVIRONMENTS = "alignat|align|cases|eqnarray|equation|flalign|gather|[bBpvV]?matrix|multline"
# In plain CommonMark, \( and \[ are escapes. So their content must not look like prose.
_FORMULA_CHARACTER = r"(?:(?!\\[][()])[^\n]|\n(?![ \t>]*+\r?\n))"
_FORMULA = (
    rf"\\[(\[](?:(?={_FORMULA_CHARACTER}{{0,2000}}?(?:\\[A-Za-z]|(?<!\\)[=^_{{]))"
    rf"|(?!{_FORMULA_CHARACTER}{{0,2000}}?\p{{L}}{{3}})){_FORMULA_CHARACTER}{{1,2000}}+\\[)\]]"
)
_EXPRESSION = r"\{(?:[^{}]{1,2000}+|\{(?:[^{}]{1,2000}+|\{[^{}]{0,2000}+\}){0,50}+\}){0,200}+\}"
_SHORTCODE = r"\{\{[<%](?s:.{0,2000}?)[>%]\}\}|\{%(?s:.{0,2000}?)%\}"
_JSX_TAG = (
    rf"""</?(?:[A-Z][\w.]*+(?=[\s/>])|[a-z]\w*+(?=[^<>\n]{{0,500}}=\{{))"""
    rf"""(?:[^<>"'{{]{{1,500}}+|"[^"]{{0,2000}}+"|'[^']{{0,2000}}+'|{_EXPRESSION}){{0,80}}+>"""
)
# Each is a whole line or more. The name of its group says how the view has it.
_BLOCK_SYNTAX = regex.compile(
    rf"{_INDENT}(?:"
    # MyST's directives, with their options.
    rf"(?P<directive>(?P<fence>`{{3,}}+|:{{3,}}+)\{{(?:(?:{_PROSE_DIRECTIVES})\}}[ \t]*+"
    rf"(?P<title>[^\r\n]*+)|(?:{_CONTAINER_DIRECTIVES})\}}[^\r\n]*+)"
    rf"(?:{_DIRECTIVE_OPTIONS}))"
    r"|(?P<code_directive>(?P<fence>:{3,}+)\{[a-z][\w:-]*+\}[^\r\n]*+)"
    # MkDocs' admonitions and tabs.
    r"""|(?P<item>(?:!!!|\?\?\?\+?|===[+!]{0,2}(?= "))[ \t]*+[\w -]*+"""
    rf"""(?:"(?P<title>[^\r\n]*)")?{_LINE_END})"""
    # Docusaurus' and VitePress' containers, and PyMdown's blocks.
    r"|(?P<line>:{3,}+[ \t]*+(?:[\w.-]++(?:\[(?P<title>[^\r\n]*)\]|[ \t]++(?P<title>[^{\r\n]++))?)?"
    rf"(?:[ \t]*+\{{[^\r\n]*\}})?{_LINE_END})"
    r"|(?P<line>/{3,}+(?:[ \t]++html\b[^\r\n]*+"
    rf"|[ \t]++[\w-]++(?:[ \t]*+\|[ \t]*+(?P<title>[^\r\n]*+))?)?{_LINE_END})"
    # The label of a callout in markdown-callouts, where it has a line to itself.
    rf"|(?P<line>(?:[?!] )?(?:{_CALLOUT_LABELS}):{_LINE_END})"
    # Code: MDX's imports and exports, and what Hugo and Liquid are told to leave alone.
    r"""|(?P<line>(?<=^)(?:import\s(?:[\w*,\s{}]{1,2000}from\s)?['"]"""
    r"|export\s(?:const|default|function|let|var|\{))[^\r\n]*+(?:\r?\n[^\r\n]++)*+)"
    r"|(?P<line>\{[{%][<%-]?\s*+(?P<raw>highlight|mermaid|raw|katex|comment)\b"
    r"(?s:(?:(?!\{[{%][<%-]?\s*+(?P=raw)\b).){0,20000}?)"
    r"(?:/|end)(?P=raw)\s*+-?[>%]\}\}?)"
    # LaTeX's environments, such as `align`.
    rf"|(?P<line>\\begin\{{(?P<environment>(?:{_MATH_ENVIRONMENTS})\*?)\}}"
    rf"(?s:(?:(?!\\begin\{{(?P=environment)\}}).){{0,5000}}?)\\end\{{(?P=environment)\}}{_LINE_END})"
    # Lines of nothing but syntax: components, shortcodes, attributes, includes, labels and so on.
    rf"|(?P<component>(?:{_JSX_TAG}[ \t]*+)++{_LINE_END})"
    rf"|(?P<line>(?:(?:{_SHORTCODE}|(?!\{{\{{[^<%]){_EXPRESSION})[ \t]*+)++{_LINE_END})"
    r"|(?P<line>(?:-{2,}8<-{2,}|\*\[[^\]\n]++\]:|%\s)[^\r\n]*+"
    rf"|(?:[\^+%@;&]{{3,}}+|\[TOC\]|\[\[_?(?i:toc)_?\]\]|\([\w.:/-]++\)=){_LINE_END})"
    ")",
    regex.M,
)
_BARE_FENCE = regex.compile(rf"^[ \t>]*+\K(?:`{{3,}}+|:{{3,}}+){_LINE_END}", regex.M)
_LATER_CODE_FENCE = regex.compile(r"\n[ \t>]*+(?:```|~~~)")
_CODE_SPAN = r"(?P<ticks>`++)(?:[^\n]|\n(?![ \t>]*+\r?\n)){1,2000}?(?<!`)(?P=ticks)(?!`)"
_INLINE_SYNTAX = regex.compile(
    rf"(?P<word>{_FORMULA})|\\."  # else an escape
    rf"|(?P<word>\{{[a-z][\w:-]{{0,40}}\}}{_CODE_SPAN})"  # MyST's roles
    rf"|`{{3,}}+|{_CODE_SPAN}|`++"
    rf"|(?P<tag>{_SHORTCODE})"
    # mkdocstrings' directive, which may be a heading's text.
    rf"|(?P<word>:::[ \t]*+[\w.]++){_LINE_END}"
    # The parser itself knows a heading's id.
    rf"|(?=\{{[^{{}}\n]{{0,300}}+\}}{_LINE_END})(?<=^[ \t>]*+#{{1,6}} [^\n]{{0,300}})[^\n]++"
    rf"|(?P<word>(?={_EXPRESSION})(?![^}}]{{0,2000}}?\n[ \t>]*+\r?\n){_EXPRESSION})"
    r"|(?P<word>\[\[[^\[\]\n]{1,200}+\]\](?![(\[])|\+\+[\w-]{1,20}+(?:\+[\w-]{1,20}+){0,4}\+\+)"
    r"|(?P<emoji>(?<![\w:]):(?:[a-z][\w+-]{0,60}+|[+-]1|100):(?![\w:]))",
    regex.M,
)
# These are syntax only where the parser finds nothing else in them, as in a reference that the site
# defines, or PyMdown's ==mark==.
STRAY_SYNTAX = regex.compile(
    r"\[(?=[^\[\]\n]{1,300}+\]\[)|\]\[[^\[\]\n]{0,300}+\]|(?<![=^])(?:==|\^\^)(?![=^])"
    r"|\[![A-Za-z]{1,20}\][+-]?"
)
_FRONT_MATTER = regex.compile(
    r"(?P<fence>---|\+\+\+)[ \t]*+\r?\n(?:[ \t]*+(?:#[^\n]*+)?\r?\n)*+"
    r"[\w\"'\[][^\n:=]*+[:=](?s:.*?)"
    rf"^(?:(?P=fence)|\.\.\.){_LINE_END}",
    regex.M,
)
_METADATA_VALUE = regex.compile(
    r"^(?:title|subtitle|description|summary|sidebar_label|linkTitle)[ \t]*+[:=][ \t]*+(?:"
    r""""(?P<double>[^"\\\r\n]*+)"|'(?P<single>[^'\r\n]*+)'"""
    r"|[>|][+-]?\r?\n[ \t]++(?P<block>[^\r\n]++(?:\r?\n[ \t]++[^\r\n]++)*+)"
    r"|(?P<plain>[\p{L}\d][^\r\n#]*?(?:\r?\n[ \t]++[^\r\n#]+?)*))"
    rf"{_LINE_END}(?!\r?\n[ \t]++\S)",
    regex.M,
)
_ARGUMENT = regex.compile(
    r"\s(?:alt|caption|description|label|subtitle|summary|text|title)="
    r'"(?P<value>[^"\\{\n]*+)"'
)
_ROLE_TITLE = regex.compile(r"\{(?:doc|download|ref|term)\}`(?P<value>[^`<>\\\n]+?) ?<[^`<>]++>`")
_PLAIN_SCALAR = {":": " –", '"': "“", "'": "‘"}
_VALUE_ESCAPES = {
    "double": Escape(regex.compile(r'["\\]'), lambda character: f"\\{character}"),
    "single": Escape(regex.compile("'"), lambda _: "’"),
    "block": Escape(regex.compile("(?!)"), str),
    "plain": Escape(
        regex.compile(r":(?!\S)|(?<!\S)#|\A[^\w(¿¡„“«]"), lambda mark: _PLAIN_SCALAR.get(mark, "")
    ),
    "argument": Escape(regex.compile(r'["`\\{}<>]'), lambda mark: "”" if mark == '"' else ""),
}


class Value(NamedTuple):
    """Prose inside syntax, such as the title in front matter."""

    start: int
    end: int
    escape: Escape


class SiteView:
    """A span of a source as a CommonMark parser should see it."""

    def __init__(self, source: str, start: int, end: int) -> None:
        self.inline_syntax: list[ProtectedSpan] = []
        self.values: list[Value] = []
        # Lines that begin a block in the view and must not be parsed without those before them.
        self.containers: list[Span] = []
        self._source = source[start:end]
        self._start, self._view = start, list(self._source)
        self._hide_front_matter()
        self._rewrite_blocks("".join(self._view))
        self._rewrite_inline("".join(self._view))
        self.text = source[:start] + "".join(self._view)

    def _hide_front_matter(self) -> None:
        if match := _FRONT_MATTER.match(self._source):
            self._write(0, match.end(), "#")
            for value in _METADATA_VALUE.finditer(self._source, 0, match.end()):
                self._add_value(value.span(value.lastgroup), value.lastgroup)

    def _rewrite_blocks(self, text: str) -> None:
        bare_fences: dict[str, list[int]] = {}  # where each is, by its marks
        for fence in _BARE_FENCE.finditer(text):
            bare_fences.setdefault(fence[0].rstrip(), []).append(fence.start())
        for match in _BLOCK_SYNTAX.finditer(text):
            start, end = match.span()
            if not (match["fence"] or match["raw"]) and _leaves_code_block(match):
                continue
            if match["fence"] and not self._rewrite_closing_fence(bare_fences, match):
                continue
            if match["code_directive"]:
                self._write(start, match.end("fence"), "~" * len(match["fence"]))
                continue
            is_opening = match["component"] and not regex.search(r"</|/>", match[0])
            marker = "-  #" if match["item"] else "- #" if is_opening else "#"
            self._write(start, end, marker)
            if match["title"]:
                title_start, title_end = match.span("title")
                self._view[title_start:title_end] = match["title"]
            else:
                self._add_arguments(start, end)

    def _rewrite_closing_fence(
        self, bare_fences: dict[str, list[int]], opening: "regex.Match[str]"
    ) -> bool:
        """Return whether the directive has an end."""
        length, starts = len(opening["fence"]), bare_fences.get(opening["fence"], [])
        index = bisect_left(starts, opening.end())
        if index == len(starts):
            return False
        start, end = starts[index], starts[index] + length
        self._write(start, end, "~" * length if opening["code_directive"] else "#")
        self.containers.append((self._start + opening.start(), self._start + end))
        return True

    def _rewrite_inline(self, text: str) -> None:
        masks = {"word": Mask.WORD, "tag": Mask.TAG, "emoji": Mask.EMOJI}
        for match in _INLINE_SYNTAX.finditer(text):
            kind = next((name for name in masks if match[name]), None)
            if kind and not _leaves_code_block(match):
                start, end = match.span()
                # A mark at each edge keeps emphasis beside it as it was, and a destination whole.
                self._view[start:end] = "%" + _FILLER * (end - start - 2) + "%"
                span = ProtectedSpan(self._start + start, self._start + end, masks[kind])
                self.inline_syntax.append(span)
                if kind == "tag":
                    self._add_arguments(start, end)
                elif role := _ROLE_TITLE.fullmatch(text, start, end):
                    self._add_value(role.span("value"), "argument")

    def _write(self, start: int, end: int, marker: str) -> None:
        """Blank a span, with its line breaks, and begin it with `marker`."""
        if self._view[start] != "~":  # else it is the end of a directive, which is code
            self._view[start:end] = marker.ljust(end - start)[: end - start]

    def _add_arguments(self, start: int, end: int) -> None:
        if self._source.startswith(("<", "{{<", "{{%", "{%"), start):
            for argument in _ARGUMENT.finditer(self._source, start, end):
                self._add_value(argument.span("value"), "argument")

    def _add_value(self, span: Span, kind: str) -> None:
        self.values.append(
            Value(self._start + span[0], self._start + span[1], _VALUE_ESCAPES[kind])
        )


def _leaves_code_block(match: "regex.Match[str]") -> bool:
    """Return whether what looks like syntax is code, such as an import, and runs past its fence.

    Hiding that fence would make the prose after it look like code, and the next code like prose.
    """
    return bool(_LATER_CODE_FENCE.search(match[0]))
