"""Checks that a run of words is written as a name is: in its symbols, punctuation and letter case.

A catalog's keys ignore all three, so `C`, `C++` and `c#` find the same candidates. These checks
then tell them apart.
"""

import re

from seqserve.catalog.words import STOP_WORDS, Word
from seqserve.stages.annotate.linking.lexicon import TITLES, commonness

_EDGE_SYMBOLS = re.compile(r"([\W_]*).*?([\W_]*)", re.DOTALL)  # those before and after the words
_SIGNIFICANT_SYMBOL = re.compile(r"[+#&*]|^[.$@]")  # a name is another name without it
_TRAILING_SYMBOLS = re.compile(r"[+#]+(?!\w)")  # after `C`, they make it `C++`
# Punctuation that ends a phrase. A dot after a short word may be an abbreviation's.
_PHRASE_BREAK = re.compile(r"[;!?()\[\]\"“”\n\t]|(?<=\w{4})\.\s")
# L'Oreal, O.K., M&S and O'Hare are single words. These two find the rest of one, beside a span.
_WORD_CONTINUES = re.compile(r"(?<=(?<!\w)\w)['’.&](?!s\b)\w")
_WORD_BEGAN_EARLIER = re.compile(r"(?<!\w)[A-Z]['’&]\w|(?<!\w)\w\.\w(?!\w)")
_DOTTED_INITIALS = re.compile(r"(?<!\w)\w\.\w\.")


def match_symbols(name: str, text: str, start: int, end: int) -> tuple[int, int] | None:
    """Compare the punctuation of a name with that of its words at `text[start:end]`.

    Returns None if the text has another name, or only a part of a word. Otherwise it returns the
    offsets, widened to any symbols at the name's edges that the text also has, as in `.NET`.
    """
    edges = _EDGE_SYMBOLS.fullmatch(name)
    assert edges is not None
    leading, trailing = edges.groups()
    if text.endswith(leading, 0, start):
        start -= len(leading)
    if text.startswith(trailing, end):
        end += len(trailing)
    end = include_last_dot(text, end)
    written = text[start:end]

    symbols = _SIGNIFICANT_SYMBOL.findall(name)
    if symbols and _SIGNIFICANT_SYMBOL.findall(written) != symbols:
        return None
    if _TRAILING_SYMBOLS.match(text, end):
        return None
    if "&" in written and not name.islower() and "&" not in name and " and " not in name:
        return None
    if _WORD_CONTINUES.match(text, end):
        return None
    if start >= 2 and _WORD_BEGAN_EARLIER.match(text, start - 2):
        return None
    if not written[0].isalnum() and text[start - 1 : start].isalnum():  # `.net` in `example.net`
        return None
    for phrase_break in _PHRASE_BREAK.findall(written):
        if phrase_break.isspace() or phrase_break.strip() not in name:
            return None
    return start, end


def has_symbols(name: str, text: str, start: int, end: int) -> bool:
    """Return whether symbols make a name of what may be a stop word without them, as in `A+`."""
    written = text[start:end]
    # `A-` is a name, but not in `A-list`.
    ends_in_symbol = written == name and name[-1] in "-−*!$%" and not text[end : end + 1].isalnum()
    return ends_in_symbol or any(symbol in written for symbol in "+#&")


def include_last_dot(text: str, end: int) -> int:
    """Return a span's end, moved past the last dot of initials such as `U.S.`."""
    initials_start = end - len("U.S")
    if initials_start >= 0 and _DOTTED_INITIALS.match(text, initials_start):
        return end + 1
    return end


def is_miscased(name: str, written: str, words: list[Word], is_cased: bool) -> bool:
    """Return whether the letter case of `written`, which has these words, rules the name out.

    `is_cased` says that the writer uses capitals, so that their absence means something.
    """
    if written == name:
        return False
    plain_words = [word.plain for word in words]
    if len(plain_words) > 1 and all(len(word) == 1 for word in plain_words):
        return _are_initials_miscased(name, written, is_cased)
    if name.islower():
        return False
    if len(plain_words) > 1:  # `the who` is not The Who
        last_initial = -len(plain_words[-1])
        return STOP_WORDS.issuperset(plain_words) and not written[last_initial].isupper()
    (word,) = plain_words
    is_ordinary = commonness(word) > 0 or word in TITLES
    if name.isupper() and not written.isupper():  # `Nasa` is NASA, but `Sen` is not SEN
        min_acronym_chars = 4 if written[0].isupper() else 2
        return (is_ordinary or len(word) < min_acronym_chars) and written.isalpha()
    return is_cased and is_ordinary and written.islower()


def _are_initials_miscased(name: str, written: str, is_cased: bool) -> bool:
    """Decide `is_miscased` for a text of single letters."""
    if name.islower():  # `e.g.` is not the code eg
        return written.islower() and "." in written and "." not in name
    if name.isupper():  # `p.m.` is not PM
        return is_cased and written.islower() and "." not in name
    return True  # `U.N.` is not Un
