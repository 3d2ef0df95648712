"""The aliases that genienlp never writes as entities, such as stop words and "5 star"."""

import logging
import re
from pathlib import Path

from seqserve.catalog.words import spaced_and_glued_keys
from seqserve.formats import tables

log = logging.getLogger(__name__)

_TIME_UNITS = "hour|min|sec|day|month|year"
_BANNED_START = re.compile(rf"\d (star|rating)|\dth|a \d|(\d|this) ({_TIME_UNITS})")
# The stop words of NLTK's English list, which genienlp bans, except those with an apostrophe.
_STOP_WORDS = frozenset(
    """
    a about above after again against ain all am an and any are aren as at be because been before
    being below between both but by can couldn d did didn do does doesn doing don down during each
    few for from further had hadn has hasn have haven having he her here hers herself him himself
    his how i if in into is isn it its itself just ll m ma me mightn more most mustn my myself
    needn no nor not now o of off on once only or other our ours ourselves out over own re s same
    shan she should shouldn so some such t than that the their theirs them themselves then there
    these they this those through to too under until up ve very was wasn we were weren what when
    where which while who whom why will with won wouldn y you your yours yourself yourselves
    """.split()
)


class BannedAliases:
    """The banned aliases: the stop words, a few patterns, and the lines of genienlp's file."""

    def __init__(self, file: str | None) -> None:
        self._aliases = set(_STOP_WORDS)
        if file is None:
            log.warning(
                "banned_phrases is not set, so the model will see entities that training left out. "
                "Set it to genienlp/ned/database_files/banned_phrases.txt."
            )
            return
        with tables.open_text(Path(file)) as lines:
            self._aliases.update(map(_normalize, lines))

    def __contains__(self, text: str) -> bool:
        alias = _normalize(text)
        return alias in self._aliases or bool(_BANNED_START.match(alias))


def _normalize(text: str) -> str:
    """Return the text as the catalog keys an alias: in lower case, and without punctuation."""
    _, glued_key = spaced_and_glued_keys(text)
    return glued_key
