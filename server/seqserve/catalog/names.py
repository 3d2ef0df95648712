"""Derives the other ways in which people write a name: shortened, or with its symbols spelt out."""

import re

_LEGAL_ENDINGS = """AB AG ASA A/S BV Co Company Companies Corp Corporation GmbH Inc Incorporated KG
KGaA KK Limited LLC LLP LP Ltd Ltda NV Oy Oyj plc Pte Pty SA SARL SAS SE SpA Srl""".split()
_FOLDED_LEGAL_ENDINGS = {ending.casefold() for ending in _LEGAL_ENDINGS}
# An ending of up to four letters is an abbreviation, and may have dots, as in `S.A.`.
_ANY_LEGAL_ENDING = "|".join(
    r"\.?".join(ending) if len(ending) <= 4 else ending for ending in _LEGAL_ENDINGS
)
# Matches `, Inc.` or ` & Co.` at the end of a name. Only `plc` may start in lower case.
_LEGAL_SUFFIX = re.compile(
    rf"(?<=[\w)!.])(?:,|\s+&|\s+and)?\s+(?=[A-Z]|plc)(?i:{_ANY_LEGAL_ENDING})\.?$"
)
_BRACKETED_QUALIFIER = re.compile(r"\s+[(\[][^()\[\]]*[)\]]$")
_WORD_FOR_SYMBOL = {"&": "and", "+": "plus", "#": "sharp", ".": "dot"}
_SPOKEN_SYMBOL = re.compile(r"[&+]|(?<=\w)#|^\.(?=\w)")  # as in `AT&T`, `C#` and `.NET`


def name_variants(name: str) -> list[str]:
    """Return the name, then its ever shorter forms, and then the spoken form of the shortest.

    `Alphabet Inc. (Class A)` is also `Alphabet Inc.` and `Alphabet`, and `C#` is also `C sharp`.
    """
    variants = [name]
    while _may_have_suffix(name):
        suffix = _BRACKETED_QUALIFIER.search(name) or _LEGAL_SUFFIX.search(name)
        if not suffix:
            break
        name = name[: suffix.start()]
        variants.append(name)
    if _SPOKEN_SYMBOL.search(name):
        spoken = _SPOKEN_SYMBOL.sub(lambda symbol: f" {_WORD_FOR_SYMBOL[symbol[0]]} ", name)
        variants.append(" ".join(spoken.split()))
    return variants


def _may_have_suffix(name: str) -> bool:
    """Rule out most names cheaply, since the patterns are slow over millions of aliases."""
    last_word = name.rstrip().rpartition(" ")[2]
    return " " in name and (
        not last_word.isalpha() or last_word.casefold() in _FOLDED_LEGAL_ENDINGS
    )
