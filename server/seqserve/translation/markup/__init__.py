"""Parses HTML, XML and Markdown, to tell which of their characters are text to translate.

Each format has a reader that describes the source to a `MarkupBuilder`. After translation,
`tag_projection` puts a sentence's inline tags back around the right words.
"""

from seqserve.translation.markup import html, markdown, xml
from seqserve.translation.markup.builder import (
    ElementRules,
    MarkupBuilder,
    MarkupError,
    ParsedMarkup,
)

__all__ = ["ElementRules", "MarkupError", "ParsedMarkup", "parse_markup"]

_READERS = {"html": html.read, "markdown": markdown.read, "xml": xml.read}


def parse_markup(text: str, text_format: str, rules: ElementRules, start: int = 0) -> ParsedMarkup:
    """Parse `text` from `start` on. Raises MarkupError if it is not valid in its format."""
    builder = MarkupBuilder(text, start)
    _READERS[text_format](builder, start, len(text), rules)
    return builder.finish(ignores_line_breaks=text_format != "xml")
