"""Finds the errors in a sentence's translation that attention does not show."""

import unicodedata
from collections.abc import Iterator

import regex

from seqserve.text.languages import tag_of
from seqserve.translation.languages.detection import are_confusable, can_detect, guess_language
from seqserve.translation.languages.words import frequency, has_word_list

MIN_LENGTH_RATIO = 0.5  # of a translation to its source
MIN_CHARS = 25  # in a text whose length or language says anything
MIN_WORDS = 4  # other than names, in a text whose language says anything
# On the Zipf scale: how much commoner a word is in the source's language, if it needs translating.
FOREIGN_LEAD, MIN_LISTED = 1.2, 2.5
MAX_SPELT_OUT = 12  # a number up to this one may rightly become a word
MAX_PHRASE_WORDS = 8  # in a phrase that is looked for as a repeat

_NUMBER = regex.compile(r"\d+(?:(?:[.,:'’]|[ \u00a0\u202f](?=\d{3}\b))\d+)*+")
_AM_OR_PM = regex.compile(r"(?<=\d)\s?[ap]\.?m\b", regex.IGNORECASE)
_TIME_OR_ORDINAL = regex.compile(rf"{_AM_OR_PM.pattern}|(?:st|nd|rd|th)\b", regex.IGNORECASE)
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]|\w+")
# Each of these characters is a whole syllable or word.
_CJK = regex.compile(r"[\p{Han}\p{Hangul}\p{Hiragana}\p{Katakana}]")
_NAME = regex.compile(r"(?<=\w\W+)\p{Lu}\w*|\A\p{Lu}\w*(?= \p{Lu})")


def find_problems(
    source: str,
    answer: str,
    source_language: str | None,
    target_language: str | None,
    has_coverage: bool,
) -> Iterator[tuple[str, str]]:
    """Yield the code and the message of each warning that a translation deserves."""
    min_length = MIN_LENGTH_RATIO * _length(source) if len(source) >= MIN_CHARS else 1
    if not has_coverage and _length(answer) < min_length:
        yield "incomplete", "The translation is much shorter than its source."
    if source_language != target_language and _is_copy(
        source, answer, source_language, target_language
    ):
        yield "untranslated", "The translation is the same as its source."
    if _most_repeats(answer) >= max(3, _most_repeats(source) + 2):
        yield "repeats", "The translation repeats itself."
    if lost := _lost_numbers(source, answer):
        yield "numbers_differ", f"The translation lacks the number {lost[0][:40]}."
    if target_language and (
        wrong := _wrong_language(source, answer, source_language, target_language)
    ):
        actual, wanted = tag_of(wrong).name, tag_of(target_language).name
        yield "wrong_language", f"The translation seems to be in {actual}, not {wanted}."


def _is_copy(
    source: str, answer: str, source_language: str | None, target_language: str | None
) -> bool:
    """Return whether the answer is its source, where that has a word which the target lacks.

    So a name, a code and a word of both languages may stay as they are.
    """
    if _WORD.findall(source.casefold()) != _WORD.findall(answer.casefold()):
        return False
    words = [word for word in _WORD.findall(source) if word.isalpha() and not word.isupper()]
    if not (
        source_language
        and target_language
        and has_word_list(source_language)
        and has_word_list(target_language)
    ):
        return sum(not word[0].isupper() for word in words) >= MIN_WORDS - 1
    is_heading = all(word[0].isupper() for word in words)
    return any(
        frequency(word, source_language) - max(frequency(word, target_language), MIN_LISTED)
        >= FOREIGN_LEAD
        for index, word in enumerate(words)
        if index == 0 or is_heading or not word[0].isupper()
    )


def _length(text: str) -> int:
    """Return a length that is comparable across scripts, with a CJK character as three letters."""
    return len(text.strip()) + 2 * len(_CJK.findall(text))


def _most_repeats(text: str) -> int:
    """Return the most times in a row that any phrase occurs. A single word counts once less."""
    words = _WORD.findall(text.casefold())
    if len(set(words)) >= len(words) - 2:
        return 0
    most = 0
    for phrase_words in range(1, MAX_PHRASE_WORDS + 1):
        first_occurrence = 1 if phrase_words > 1 else 0
        matching_words = 0
        for word, later_word in zip(words, words[phrase_words:], strict=False):
            matching_words = matching_words + 1 if word == later_word else 0
            most = max(most, first_occurrence + matching_words // phrase_words)
    return most


def _lost_numbers(source: str, answer: str) -> list[str]:
    """Return the numbers of the source that the answer lacks, in any notation."""
    # A time such as 3 pm may rightly become 15 Uhr, and 19th may become XIXe.
    numbers = [
        match[0]
        for match in _NUMBER.finditer(source)
        if not _TIME_OR_ORDINAL.match(source, match.end())
    ]
    if not numbers or _CJK.search(source + answer):  # those languages count in ten thousands
        return []
    answer_values = _values_in(answer)
    has_new_number = bool(answer_values - _values_in(source)) and not _AM_OR_PM.search(source)
    lost = []
    for number in numbers:
        groups = _digit_groups(number)
        whole = "".join(groups).lstrip("0")
        if whole in answer_values or all(group.lstrip("0") in answer_values for group in groups):
            continue
        if len(whole) == 2 and any(len(year) == 4 and year[2:] == whole for year in answer_values):
            continue  # as 1950-53 may become 1950 to 1953
        may_be_a_word = len(whole) <= 2 and int(whole) <= MAX_SPELT_OUT
        if has_new_number or not may_be_a_word:
            lost.append(number)
    return lost


def _values_in(text: str) -> set[str]:
    """Return each number of a text, and each group of its digits, without leading zeros.

    Zero is then the empty string, and counts as being in every text.
    """
    values = {""}
    for number in _NUMBER.findall(text):
        groups = _digit_groups(number)
        values.update(digits.lstrip("0") for digits in ("".join(groups), *groups))
    return values


def _digit_groups(number: str) -> list[str]:
    """Return the runs of digits in a number of any script, as ASCII: 1,250 gives 1 and 250."""
    groups = regex.findall(r"\d+", number)
    return ["".join(str(unicodedata.decimal(digit)) for digit in group) for group in groups]


def _wrong_language(
    source: str, answer: str, source_language: str | None, target_language: str
) -> str | None:
    """Return the language that the answer is in, if that is surely not the target."""
    if not can_detect(target_language) or len(answer) < MIN_CHARS // 2:
        return None
    language, is_sure, _ = guess_language(answer)
    if not language or not is_sure or are_confusable(language, target_language):
        return None
    # Names rightly stay in the source's language, so the rest must be in the wrong one too.
    names = set(_NAME.findall(source))
    rest = _NAME.sub(lambda name: "" if name[0] in names else name[0], answer)
    if len(_WORD.findall(rest)) < MIN_WORDS:
        return None
    # A model that fails writes its source's language or English. Any other needs more evidence.
    if language not in (source_language, "en") and len(rest) < 3 * MIN_CHARS:
        return None
    rest_guess = guess_language(rest)
    return language if rest_guess.is_sure and rest_guess.language == language else None
