"""Finds the words that redaction must doubt, beyond those that the tagger labels as names.

These are the words that have some chance of naming a person, and those that the tagger cannot read.
"""

from bisect import bisect_left
from dataclasses import replace

from seqserve.catalog.coarse_types import PERSON
from seqserve.contract.annotation import SUSPECT_TYPE, UNREADABLE_TYPE
from seqserve.contract.mention import Mention
from seqserve.stages.annotate.spans import LabelledToken, merge_into_words, script_of

MIN_PERSON_PROBABILITY = 0.02


def find_suspects(text: str, tokens: list[LabelledToken], is_unknown: list[bool]) -> list[Mention]:
    """Return a mention for each such word. Unreadable words in a row make one mention."""
    starts = [token.start for token in tokens]
    suspects: list[Mention] = []
    unreadable: list[Mention] = []
    follows_unreadable = False
    for word in merge_into_words(text, tokens):
        letters = [character for character in text[word.start : word.end] if character.isalpha()]
        if not letters:
            continue
        in_word = is_unknown[bisect_left(starts, word.start) : bisect_left(starts, word.end)]
        # A vocabulary that has only single letters of a script was not made for its languages.
        script = script_of(letters[0])
        is_lone_symbol = len(letters) == 1 and script in ("GREEK", "HEBREW")  # as in formulas
        is_spelt_out = len(in_word) >= len(letters) and script != "LATIN" and not is_lone_symbol
        if any(in_word) or is_spelt_out:
            if follows_unreadable:
                unreadable[-1] = replace(unreadable[-1], end=word.end)
            else:
                unreadable.append(Mention(word.start, word.end, types=(UNREADABLE_TYPE,)))
        elif word.person_probability >= MIN_PERSON_PROBABILITY:
            probability = min(1.0, word.person_probability)
            types = (PERSON, SUSPECT_TYPE)
            suspects.append(Mention(word.start, word.end, types=types, probability=probability))
        follows_unreadable = any(in_word) or is_spelt_out
    return suspects + unreadable
