"""Reads a file of plain text, Markdown or HTML. Its blocks, and all between them, are its units."""

import re

from seqserve.translation.files.base import (
    DocumentError,
    ParsedFile,
    TranslationUnit,
    decode_text,
    line_numbers,
)
from seqserve.translation.files.blocks import split_into_blocks
from seqserve.translation.files.headings import Site, anchors_by_block
from seqserve.translation.markup import ElementRules, MarkupError

_META_CHARSET = re.compile(rb"""(?i)<meta\s[^<>]*charset\s*=\s*["']?([\w-]+)""")


def read_text_file(
    data: bytes, text_format: str, rules: ElementRules, encoding: str | None, site: Site
) -> ParsedFile:
    """Return units that make up the whole file. Raises DocumentError."""
    declared = _META_CHARSET.search(data, 0, 2048) if text_format == "html" else None
    if declared and not encoding and not data.startswith((b"\xef\xbb\xbf", b"\xff\xfe")):
        encoding = declared[1].decode()
    text = decode_text(data, encoding or "utf-8")
    try:
        blocks = list(split_into_blocks(text, text_format, rules))
    except MarkupError as error:
        raise DocumentError(error.problem, error.line) from None
    blocks = [block for block in blocks if block.start < block.end]
    texts = [text[block.start : block.end] for block in blocks]
    lines = line_numbers(text, (block.start for block in blocks))
    anchors = (
        anchors_by_block(text, texts, site) if text_format == "markdown" else [()] * len(texts)
    )
    units = [
        TranslationUnit(
            text, line, text_format, link_labels=block.link_labels, existing=block.copy, anchors=ids
        )
        for block, text, line, ids in zip(blocks, texts, lines, anchors, strict=True)
    ]
    mark = "\ufeff" if text.startswith("\ufeff") else ""

    def render(translations: list[str]) -> bytes:
        # A page declares its encoding, and can write what that lacks as references. Other text has
        # no such means, so it becomes UTF-8.
        output_encoding = encoding if encoding and text_format == "html" else "utf-8"
        return "".join([mark, *translations]).encode(output_encoding, "xmlcharrefreplace")

    return ParsedFile(units, render)
