"""The other ways in which a name is written."""

import re

_QUALIFIER = re.compile(r"\s+[(\[][^()\[\]]*[)\]]$")
_ENDINGS = """AB AG ASA A/S BV Co Company Companies Corp Corporation GmbH Inc Incorporated KG KGaA
KK Limited LLC LLP LP Ltd Ltda NV Oy Oyj plc Pte Pty SA SARL SAS SE SpA Srl""".split()
_DOTTED = "|".join(r"\.?".join(ending) if len(ending) < 5 else ending for ending in _ENDINGS)
_LEGAL = re.compile(rf"(?<=[\w)!.])(?:,|\s+&|\s+and)?\s+(?=[A-Z]|plc)(?i:{_DOTTED})\.?$")
_SPOKEN = {"&": "and", "+": "plus", "#": "sharp", ".": "dot"}
_SPOKEN_SYMBOL = re.compile(r"[&+]|(?<=\w)#|^\.(?=\w)")


_LAST_WORDS = {ending.casefold() for ending in _ENDINGS}


def _may_be_cut(name: str) -> bool:
    last = name.rstrip().rpartition(" ")[2]
    return " " in name and (not last.isalpha() or last.casefold() in _LAST_WORDS)


def forms(name: str) -> list[str]:
    """`Alphabet Inc. (Class A)` is also `Alphabet Inc.` and `Alphabet`, and `C#` is `C sharp`."""
    found = [name]
    while _may_be_cut(name) and (cut := _QUALIFIER.search(name) or _LEGAL.search(name)):
        found.append(name := name[: cut.start()])
    if _SPOKEN_SYMBOL.search(name):
        found.append(" ".join(_SPOKEN_SYMBOL.sub(lambda s: f" {_SPOKEN[s[0]]} ", name).split()))
    return found
