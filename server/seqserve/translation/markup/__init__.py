"""Reads HTML, XML and Markdown, and says which of their characters are text."""

from seqserve.translation.markup import html, markdown, xml
from seqserve.translation.markup.builder import Builder, Markup, MarkupError, Tags

__all__ = ["Markup", "MarkupError", "Tags", "read"]

_READERS = {"html": html.read, "markdown": markdown.read, "xml": xml.read}


def read(text: str, text_format: str, tags: Tags, start: int = 0) -> Markup:
    """From `start` on. Raises MarkupError."""
    builder = Builder(text, start)
    _READERS[text_format](builder, start, len(text), tags)
    return builder.finish(reflows=text_format != "xml")
