"""The attributes that a page needs once it is translated: its language, and options' values."""

from collections.abc import Iterator

import regex

from seqserve.text.languages import is_same_language, require_language
from seqserve.translation.markup.builder import ElementRules
from seqserve.translation.markup.html_tokens import ATTRIBUTE, HtmlToken
from seqserve.translation.segment.edits import Edit

_RIGHT_TO_LEFT = ("Adlm", "Arab", "Hebr", "Nkoo", "Syrc", "Thaa")
_UP_TO_A_TAG = regex.compile(r"[^<]{0,2000}")


def patches_of(source: str, tag: HtmlToken, end: int, rules: ElementRules) -> Iterator[Edit]:
    """Yield the changes that a start tag needs once its content is translated."""
    if tag.name == "option" and "value" not in tag.attributes:
        # A form submits the text of an option that has no value.
        content = _UP_TO_A_TAG.match(source, end)[0]
        if any(map(str.isalpha, content)):
            value = " ".join(content.split()).replace('"', "&quot;")
            name_end = tag.start + len("<option")
            yield Edit(name_end - 1, name_end, f'{source[name_end - 1]} value="{value}"')
    target, language = rules.target_language, tag.attributes.get("lang")
    is_source = tag.name == "html" or (
        language and is_same_language(language, rules.source_language)
    )
    if not (target and language and is_source):
        return
    direction = (
        "rtl" if require_language("target", target).usual_script in _RIGHT_TO_LEFT else "ltr"
    )
    added = ' dir="rtl"' if direction == "rtl" and "dir" not in tag.attributes else ""
    for match in ATTRIBUTE.finditer(source, tag.start + 1, end):
        name = match["name"].lower()
        if name in ("lang", "xml:lang"):
            yield Edit(
                match.start(), match.end(), f'{match["name"]}="{target}"{added * (name == "lang")}'
            )
        elif name == "dir" and tag.attributes["dir"] not in ("auto", direction):
            yield Edit(match.start(), match.end(), f'dir="{direction}"')
