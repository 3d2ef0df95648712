"""An instruction at the start of a text or a prompt, such as `translate English to German:`."""

import re
from collections.abc import Collection
from typing import NamedTuple

from seqserve.text.languages import LanguageTag, parse

_LANGUAGE = r"\{\w+\}|[^\W\d_][\w-]*(?: [^\W\d_]+){0,2}?(?: \([^\W\d_]+\))?"
_WHAT = r"(?:(?:this|the following|the|following)(?: text| sentences?| paragraph)? |text )?"
_TRANSLATE = re.compile(
    rf"\s*(?:please )?translate {_WHAT}(?:(?:from )?(?P<source>{_LANGUAGE}) (?:text |sentence )?)??"
    rf"(?:to|into) (?P<target>{_LANGUAGE})[ \t]*(?::|\.?\r?\n)\s*",
    re.IGNORECASE,
)
# `Note:` and `Paris:` begin a text, so another instruction must begin with one of these.
_TASKS = """classify correct expand explain fix gec grammar paraphrase proofread rephrase rewrite
shorten simplify summari[sz]e tl;?dr translate""".split()
_OTHER = re.compile(rf"\s*(?:{'|'.join(_TASKS)})\b[^:.!?\n]{{0,60}}:\s*", re.IGNORECASE)
_TOKEN = re.compile(r"\s*(?:>>(\w{2,20})<<|<2([\w-]{2,20})>)\s*")


class Instruction(NamedTuple):
    text: str = ""  # as it was typed, with the space after it
    translates: bool = False
    source: LanguageTag | None = None  # None also for a prompt's placeholder
    target: LanguageTag | None = None


def find_instruction(text: str, prefixes: Collection[str] = ()) -> Instruction:
    """`prefixes` are the model's own, from its config."""
    start = text[:200]
    if match := _TRANSLATE.match(start):
        source, target = (
            parse(match[side]) if match[side] else None for side in ("source", "target")
        )
        return Instruction(match[0], True, source, target)
    if match := _TOKEN.match(start):
        return Instruction(match[0], target=parse(match[1] or match[2]))
    own = next((prefix for prefix in prefixes if start.startswith(prefix)), "")
    return Instruction(match[0] if (match := _OTHER.match(start)) else own)
