"""The skeleton of a text is all of it that is not words. A translation must have its source's."""

import re
from collections import Counter

from seqserve.translation.markup import ElementRules, MarkupError, parse_markup
from seqserve.translation.segment.masked_text import Mask

# What a translation rightly changes in its markup, besides the attributes that a person reads.
_MAY_CHANGE = re.compile(
    r"""\s(?:lang|xml:lang|dir)=["']?[\w-]*["']?|(?<=<option) value="[^"]*\""""
)


def skeleton_of(text: str, text_format: str, rules: ElementRules) -> Counter[str] | None:
    """Return the characters of a text's markup with their counts, or None if it does not parse.

    A count ignores the order of tags, which follow their words. It changes if the parser takes any
    markup for text, or any text for markup.
    """
    try:
        parsed = parse_markup(text, text_format, rules)
    except MarkupError:
        return None
    characters = list(text)
    if parsed.attributes:
        position = 0
        for span in (*parsed.attributes.markup_spans, None):
            if span is None or span.mask is Mask.BLOCK:
                end = span.start if span else len(text)
                characters[position:end] = " " * (end - position)
                position = span.end if span else end
    replacements = {tag.start: tag.replacement for tag in parsed.overlay.tags}
    markup = "".join(
        replacements.get(span.start) or "".join(characters[span.start : span.end])
        for span in parsed.markup_spans
    )
    return Counter("".join(_MAY_CHANGE.sub("", markup).split()))
