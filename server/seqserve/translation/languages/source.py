"""Chooses the language to translate a text from, when its caller says `auto`.

CLD2 is sure only of long texts. A short one is judged by how common its words are in the languages
that are served, and in those that it might otherwise be in.
"""

from collections.abc import Sequence
from typing import NamedTuple

import regex

from seqserve.request.replies import Warning_
from seqserve.text.languages import tag_of
from seqserve.translation.languages.detection import (
    are_confusable,
    best_efforts,
    guess_language,
    is_written_in,
    without_markup,
)
from seqserve.translation.languages.words import frequency, has_word_list

MAX_LABEL_WORDS = 6  # in a text that may be only a name or a heading
MAX_WORDS = 60  # that are looked up
MAX_SERVED_COMPARED = 4
# By the Zipf scale, summed over the words: the lead that names a served language, and the lead at
# which a language that is not served wins.
SURE_LEAD, UNSERVED_LEAD = 1.0, 3.0
_WIDELY_WRITTEN = ("en", "es", "fr", "de", "pt", "it", "ru", "uk", "ar", "hi", "zh", "ja", "ko")
_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*+(?:['’]\p{L}++)?")
_ENDS_AS_SENTENCE = regex.compile(r"(?r)\p{Sentence_Terminal}\W*\Z")


class SourceLanguage(NamedTuple):
    """A text's language."""

    code: str
    is_assumed: bool  # the text did not show it


def detect_source(text: str, served: Sequence[str]) -> SourceLanguage:
    """Return a text's language, given the sources that are `served`, with the likeliest first.

    A few words that are no sentence, such as a dish's name, are never taken for another language of
    the same script than those.
    """
    text = without_markup(text)
    words = _WORD.findall(text)[:MAX_WORDS]
    readable = [code for code in served if is_written_in(text, tag_of(code))]
    if not words:
        return SourceLanguage(next(iter(served), "en"), is_assumed=False)
    is_label = len(words) <= MAX_LABEL_WORDS and not _ENDS_AS_SENTENCE.search(text)
    guess = guess_language(text)
    if guess.language and guess.is_sure:
        language = _as_served(guess.language, served)
        if language in served or not (is_label and readable):
            return SourceLanguage(language, is_assumed=False)

    efforts = [_as_served(code, served) for code in best_efforts(text)]
    usual = [code for code in _WIDELY_WRITTEN if is_written_in(text, tag_of(code))]
    candidates = [*dict.fromkeys([*readable[:MAX_SERVED_COMPARED], *efforts, *usual])]
    scores = {
        code: sum(frequency(word, code) for word in words)
        for code in candidates
        if has_word_list(code)
    }
    if not scores or (efforts and efforts[0] in served and efforts[0] not in scores):
        return SourceLanguage(next(iter([*efforts, *candidates, *served]), "en"), is_assumed=True)
    best = max(scores, key=scores.__getitem__)
    # Of the served languages that fit about equally, as all do for "OK", the likeliest is taken.
    top = max((scores[code] for code in scores if code in served), default=0)
    best_served = next(
        (code for code in served if code in scores and top - scores[code] < SURE_LEAD), None
    )
    if best_served is None and is_label and readable:
        return SourceLanguage(readable[0], is_assumed=True)
    if best_served and (is_label or scores[best] - scores[best_served] < UNSERVED_LEAD):
        best = best_served
    rivals = (score for code, score in scores.items() if not are_confusable(code, best))
    return SourceLanguage(best, is_assumed=scores[best] - max(rivals, default=0) < SURE_LEAD)


def assumed_warning(code: str) -> Warning_:
    """Return the warning for a text whose language could not be told."""
    message = f"The language could not be told, and is taken to be {tag_of(code).name}."
    return Warning_(code="language_assumed", message=message)


def other_language(sentence: str, assumed: str) -> str | None:
    """Return the language of one sentence of a text, if it is surely not the text's own."""
    language, is_sure, _ = guess_language(sentence)
    is_other = language and is_sure and not are_confusable(language, assumed)
    return language if is_other and len(_WORD.findall(sentence)) > MAX_LABEL_WORDS else None


def _as_served(language: str, served: Sequence[str]) -> str:
    """Return the language, or a served one that detection cannot tell from it."""
    if language in served:
        return language
    return next((similar for similar in served if are_confusable(language, similar)), language)
