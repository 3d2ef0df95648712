"""Guesses which words of an English text are nouns, from word lists and endings.

Bootleg asks spaCy for this, and takes only spans that have a noun.
"""

import re

from seqserve.catalog.words import STOP_WORDS, Word
from seqserve.stages.annotate.matches import is_capitalised

# Frequent verbs and adjectives. Those that are often nouns too count as nouns after a determiner.
_VERBS = frozenset(
    """
    accept add allow appear ask ate began begin believe belong book born bought break bring broke
    brought build built buy came carry catch change check choose chose come compose contain create
    cross defeat die died direct display draw drew drink drive drove earn eat end enter fall
    feature feel fell felt fight find flew flow fly follow fought found gave given gone got grew
    grow happen hear held help hold include join kept kill knew know known last lead learn leave
    led left let like list listen live locate look lose lost marry mean meet met need occur offer
    open paid pay play produce provide publish rain ran rank reach read receive recommend release
    remain remember rule run said sang sat saw search seen sell send sent serve set sign sing sit
    sold speak spend spent spoke stand star start stay stood stop study sung take taken tell think
    thought told took travel try turn use visit walk want watch wear went win won wore work write
    written wrote
    """.split()
)
_ADJECTIVES = frozenset(
    """
    available average bad best better big bigger biggest black blue cheap close current deep early
    easy famous fast favorite female fifth final fourth free good great green hard high higher hot
    large larger late little local long longer low lower main major male national near nearby new
    nice old older original past popular previous public real recent red right second short similar
    single small smaller tall taller total true white worst young younger
    """.split()
)
_DETERMINERS = frozenset("a an the this my your his her its our their which what any every".split())
_NON_NOUN_ENDINGS = ("ed", "ly", "est", "ous", "ful", "ical", "ive", "able")
_NATIONALITY = re.compile(r"\w{3,}(ian|ican|ese|ish)|french|german|dutch|greek|roman|thai")


def is_probably_noun(text: str, words: list[Word], index: int) -> bool:
    """Return whether `words[index]` looks like a noun or a name, given the words beside it."""
    word = words[index].plain
    # A letter that is newer than Python's Unicode tables leaves the plain form empty.
    if not word or word in STOP_WORDS or word[0].isdigit():
        return False
    precedes_content_word = index + 1 < len(words) and words[index + 1].plain not in STOP_WORDS
    if precedes_content_word and _NATIONALITY.fullmatch(word):  # as in `French cheese`
        return False
    if is_capitalised(text, words[index]):
        return True
    has_non_noun_ending = len(word) > 4 and word.endswith(_NON_NOUN_ENDINGS)  # `bed` is too short
    if word in _ADJECTIVES or has_non_noun_ending:
        return False
    if word in _VERBS or word.removesuffix("s") in _VERBS or word.endswith("ing"):
        previous = words[index - 1].plain if index else ""
        return previous in _DETERMINERS or previous in _ADJECTIVES
    return True
