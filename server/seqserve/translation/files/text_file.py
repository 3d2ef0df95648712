"""Reads a file of plain text, Markdown or HTML, with each of its blocks as one unit."""

from seqserve.translation.files.base import (
    DocumentError,
    ParsedFile,
    TranslationUnit,
    decode_text,
    line_numbers,
)
from seqserve.translation.files.blocks import split_into_blocks
from seqserve.translation.markup import ElementRules, MarkupError


def read_text_file(
    data: bytes, text_format: str, rules: ElementRules, encoding: str | None
) -> ParsedFile:
    """Return the file's blocks that are not blank. Raises DocumentError."""
    text = decode_text(data, encoding or "utf-8")
    try:
        all_blocks = split_into_blocks(text, text_format, rules)
        blocks = [block for block in all_blocks if text[block.start : block.end].strip()]
    except MarkupError as error:
        raise DocumentError(error.problem, error.line) from None

    def render(translations: list[str]) -> bytes:
        parts, position = [], 0
        for block, translation in zip(blocks, translations, strict=True):
            parts += [text[position : block.start], translation]
            position = block.end
        # A page declares its encoding, and can write what that lacks as references. Other text has
        # no such means, so it becomes UTF-8.
        output_encoding = encoding if encoding and text_format == "html" else "utf-8"
        return "".join([*parts, text[position:]]).encode(output_encoding, "xmlcharrefreplace")

    lines = line_numbers(text, (block.start for block in blocks))
    units = [
        TranslationUnit(
            text[block.start : block.end], line, text_format, link_labels=block.link_labels
        )
        for block, line in zip(blocks, lines, strict=True)
    ]
    return ParsedFile(units, render)
