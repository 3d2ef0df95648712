"""The aliases that genienlp never writes as entities."""

import logging
import re
from pathlib import Path

from seqserve.catalog.words import whole_keys
from seqserve.formats import tables

log = logging.getLogger(__name__)

_UNITS = "hour|min|sec|day|month|year"
_PATTERN = re.compile(rf"\d (star|rating)|\dth|a \d|(\d|this) ({_UNITS})")
# The words of NLTK's English list, which genienlp bans, less those with an apostrophe.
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


class Banned:
    def __init__(self, file: str | None) -> None:
        self._phrases = set(_STOP_WORDS)
        if file is None:
            log.warning(
                "banned_phrases is not set, so the model will see entities that training left out. "
                "Set it to genienlp/ned/database_files/banned_phrases.txt."
            )
            return
        with tables.open_text(Path(file)) as lines:
            self._phrases.update(map(_alias, lines))

    def __contains__(self, written: str) -> bool:
        alias = _alias(written)
        return alias in self._phrases or bool(_PATTERN.match(alias))


def _alias(text: str) -> str:
    _, glued = whole_keys(text)
    return glued
