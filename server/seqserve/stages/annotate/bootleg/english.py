"""A guess at which words of an English text are nouns."""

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
_NOT_NOUN_ENDINGS = ("ed", "ly", "est", "ous", "ful", "ical", "ive", "able")
_NATIONALITY = re.compile(r"\w{3,}(ian|ican|ese|ish)|french|german|dutch|greek|roman|thai")


def is_nounlike(text: str, words: list[Word], index: int) -> bool:
    word = words[index].plain
    if word in STOP_WORDS or word.isdigit() or word[0].isdigit():
        return False
    following = words[index + 1].plain if index + 1 < len(words) else "the"
    if _NATIONALITY.fullmatch(word) and following not in STOP_WORDS:
        return False
    if is_capitalised(text, words[index]):
        return True
    if word in _ADJECTIVES or (len(word) > 4 and word.endswith(_NOT_NOUN_ENDINGS)):
        return False
    if word in _VERBS or word.removesuffix("s") in _VERBS or word.endswith("ing"):
        before = words[index - 1].plain if index else ""
        return before in _DETERMINERS or before in _ADJECTIVES
    return True
