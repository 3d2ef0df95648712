"""Whether a run of words is written as a name is: its symbols, its punctuation and its case."""

import re

from seqserve.catalog.words import STOP_WORDS, Word
from seqserve.stages.annotate.linking.lexicon import TITLES, commonness

_EDGES = re.compile(r"([\W_]*).*?([\W_]*)", re.DOTALL)
_TELLING = re.compile(r"[+#&*]|^[.$@]")
_MORE_SYMBOLS = re.compile(r"[+#]+(?!\w)")
_BREAK = re.compile(r"[;!?()\[\]\"“”\n\t]|(?<=\w{4})\.\s")
# L'Oreal, O.K., M&S and O'Hare are single words.
_GOES_ON = re.compile(r"(?<=(?<!\w)\w)['’.&](?!s\b)\w")
_WENT_BEFORE = re.compile(r"(?<!\w)[A-Z]['’&]\w|(?<!\w)\w\.\w(?!\w)")
_INITIALS = re.compile(r"(?<!\w)\w\.\w\.")


def span_as(name: str, text: str, start: int, end: int) -> tuple[int, int] | None:
    """The words' span, with the marks at the name's edges. None if its symbols differ."""
    edges = _EDGES.fullmatch(name)
    assert edges is not None
    start -= len(edges[1]) if text.endswith(edges[1], 0, start) else 0
    end = with_last_dot(text, end + (len(edges[2]) if text.startswith(edges[2], end) else 0))
    written, telling = text[start:end], _TELLING.findall(name)
    if (telling and _TELLING.findall(written) != telling) or _MORE_SYMBOLS.match(text, end):
        return None
    if not name.islower() and ("&" in written) > ("&" in name or " and " in name):
        return None
    if _GOES_ON.match(text, end) or (start > 1 and _WENT_BEFORE.match(text, start - 2)):
        return None
    if not written[0].isalnum() and text[start - 1 : start].isalnum():  # example.net
        return None
    return (
        (start, end)
        if all(mark.strip() in name and mark.strip() for mark in _BREAK.findall(written))
        else None
    )


def has_symbols(name: str, text: str, start: int, end: int) -> bool:
    """Whether they make a name of what would be a small word without them, as in `A+` and `A-`."""
    written = text[start:end]
    is_suffixed = written == name and name[-1] in "-−*!$%" and not text[end : end + 1].isalnum()
    return is_suffixed or any(mark in written for mark in "+#&")


def with_last_dot(text: str, end: int) -> int:
    """`U.S.` has one."""
    return end + bool(end >= 3 and _INITIALS.match(text, end - 3))


def is_miscased(name: str, written: str, words: list[Word], is_cased: bool) -> bool:
    """`is_cased`: the writer uses capitals, so their absence says something."""
    if written == name:
        return False
    plain = [word.plain for word in words]
    if len(plain) > 1 and all(len(word) == 1 for word in plain):  # p.m. is not PM, nor U.N. Un
        if name.islower():  # nor e.g. the code eg
            return written.islower() and "." in written and "." not in name
        return not name.isupper() or (written.islower() and "." not in name and is_cased)
    if name.islower():
        return False
    if len(plain) > 1:
        return all(word in STOP_WORDS for word in plain) and not written[-len(plain[-1])].isupper()
    is_ordinary = commonness(plain[0]) > 0 or plain[0] in TITLES
    if name.isupper() and not written.isupper():  # Nasa is NASA, but Sen is not SEN
        is_word = is_ordinary or len(plain[0]) < (4 if written[0].isupper() else 2)
        return is_word and written.isalpha()
    return is_cased and is_ordinary and written.islower()
