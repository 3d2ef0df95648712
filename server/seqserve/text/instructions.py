"""Finds an instruction, such as `translate English to German:`, that starts a text or a prompt."""

import re
from collections.abc import Collection
from typing import NamedTuple

from seqserve.text.languages import LanguageTag, parse_language

_SEARCHED_CHARS = 200

# A prompt's placeholder, or a name of up to three words, as in "Serbian (Latin)".
_LANGUAGE = r"\{\w+\}|[^\W\d_][\w-]*(?: [^\W\d_]+){0,2}?(?: \([^\W\d_]+\))?"
# The optional object of "translate", as in "the following sentence ".
_OBJECT = r"(?:(?:this|the following|the|following)(?: text| sentences?| paragraph)? |text )?"
_TRANSLATE = re.compile(
    rf"\s*(?:please )?translate {_OBJECT}"
    rf"(?:(?:from )?(?P<source>{_LANGUAGE}) (?:text |sentence )?)??"
    rf"(?:to|into) (?P<target>{_LANGUAGE})"
    r"[ \t]*(?::|\.?\r?\n)\s*",
    re.IGNORECASE,
)
# Marian's `>>de<<`, or MADLAD's `<2de>`.
_TARGET_TOKEN = re.compile(r"\s*(?:>>(\w{2,20})<<|<2([\w-]{2,20})>)\s*")
# A colon is not enough, since `Note:` and `Paris:` begin ordinary texts. So any other instruction
# must begin with one of these words.
_TASK_WORDS = """classify correct expand explain fix gec grammar paraphrase proofread rephrase
rewrite shorten simplify summari[sz]e tl;?dr translate""".split()
_OTHER_TASK = re.compile(rf"\s*(?:{'|'.join(_TASK_WORDS)})\b[^:.!?\n]{{0,60}}:\s*", re.IGNORECASE)


class Instruction(NamedTuple):
    """An instruction and the languages that it names. With no arguments, it stands for none."""

    text: str = ""  # as it was typed, with the space after it
    translates: bool = False  # it asks in words for a translation
    source: LanguageTag | None = None  # either is also None where a prompt has a placeholder
    target: LanguageTag | None = None


def find_instruction(text: str, prefixes: Collection[str] = ()) -> Instruction:
    """Return the instruction that `text` starts with, or an empty one.

    `prefixes` are the task prefixes in the model's config, which also count as instructions.
    """
    start = text[:_SEARCHED_CHARS]
    if match := _TRANSLATE.match(start):
        source = parse_language(match["source"]) if match["source"] else None
        return Instruction(
            match[0], translates=True, source=source, target=parse_language(match["target"])
        )
    if match := _TARGET_TOKEN.match(start):
        return Instruction(match[0], target=parse_language(match[1] or match[2]))
    if match := _OTHER_TASK.match(start):
        return Instruction(match[0])
    for prefix in prefixes:
        if start.startswith(prefix):
            return Instruction(prefix)
    return Instruction()
