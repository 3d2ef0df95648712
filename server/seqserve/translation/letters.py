"""Restores letters that a model cannot write. T5 has no `Ö`, and writes its unknown token instead.

Each letter of the target language that the model lacks has a proxy that it can write: `ö` for `Ö`,
and `oe` for `œ`. The word is scored with each proxy in turn, and the letter whose proxy the model
finds likeliest is the one that it meant.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from seqserve.concurrency import gather_or_cancel
from seqserve.contract.generation import Output
from seqserve.port.port import Port
from seqserve.port.segment import Answer, Segment
from seqserve.text.languages import LanguageTag
from seqserve.translation.languages.detection import guess_language

UNKNOWN = "\N{REPLACEMENT CHARACTER}"  # how the detokenizer spells the unknown token
MAX_UNKNOWN = 8  # in a sentence. With more, the model is writing a script that it lacks.
# In nats: how much less likely a proxy may be than the unknown token, which the model was taught.
MAX_LOGPROB_LOSS = 22.0
WHOLE_WORD_BONUS = 3.0  # in nats, for a spelling that is one token, and so is surely a word

# The proxies of letters that are not a plain letter with an accent.
_TRANSLITERATIONS = dict(zip("æđðıłøœßþ", "ae d d i l o oe ss th".split(), strict=True))
_BASE_LETTERS = re.compile(r'^\s*base: "(.*)"', re.MULTILINE)


async def restore_letters(
    port: Port, segment: Segment, answer: Answer, language: LanguageTag | None
) -> Answer:
    """Return the answer with a letter for each UNKNOWN that one can be found for.

    If nothing names the target `language`, it is detected from the answer.
    """
    if not port.detokenizer.marks_unknown:
        return answer
    unknown = port.gate.tokenizer.unknown_id
    indices = [index for index, token in enumerate(answer.output.tokens) if token == unknown]
    first_part, *later_parts = answer.text.split(UNKNOWN)
    if not 0 < len(indices) <= MAX_UNKNOWN or len(later_parts) != len(indices):
        return answer
    if language is None:
        detected = guess_language(answer.text).language
        if detected is None:
            return answer
        language = LanguageTag(detected)
    proxies = find_proxies(alphabet_of(language), port.alphabet.can_write)
    letters = await gather_or_cancel(
        _choose_letter(port, segment, answer.output, index, proxies) for index in indices
    )
    rest = (letter + part for letter, part in zip(letters, later_parts, strict=True))
    return answer._replace(text=first_part + "".join(rest))


async def _choose_letter(
    port: Port, segment: Segment, output: Output, index: int, proxies: dict[str, str]
) -> str:
    """Return the letter that the unknown token at this index stands for, or UNKNOWN."""
    detokenizer, tokens = port.detokenizer, output.tokens
    word_starts = [start for start, token in enumerate(tokens) if detokenizer.begins_word(token)]
    start = max((start for start in word_starts if start <= index), default=0)
    end = min((start for start in word_starts if start > index), default=len(tokens))
    before, whole = detokenizer.decode(tokens[start:index]), detokenizer.decode(tokens[start:end])
    # Any earlier unknown token of the word is dropped, so that this one is its first.
    word = before.replace(UNKNOWN, "").strip() + whole[len(before) :]
    opens_sentence = not any(map(str.isalpha, detokenizer.decode(tokens[:start])))
    letters_by_ids = {
        tuple(port.gate.tokenizer.encode_answer(spelling)): letter
        for spelling, letter in spellings(word, proxies, opens_sentence).items()
    }
    if not letters_by_ids:
        return UNKNOWN

    def score(scored: Output) -> float:
        logprobs = scored.logprobs[start:-1]  # the word's, without the end token that scoring adds
        return sum(logprobs) + (WHOLE_WORD_BONUS if len(logprobs) == 1 else 0)

    candidates = sorted(letters_by_ids)
    outputs = await port.score(Segment(input=segment.input), candidates, prefix=tokens[:start])
    best = max(outputs, key=score)
    if sum(output.logprobs[start:end]) - score(best) >= MAX_LOGPROB_LOSS:
        return UNKNOWN
    return letters_by_ids[candidates[best.answer or 0]]


@lru_cache(256)  # each has about a hundred letters
def alphabet_of(language: LanguageTag) -> str:
    """Return CLDR's letters for a language, or none if it has no record of the language.

    They come from a file of Google Fonts' package, whose own reader would parse all of its files.
    """
    package = find_spec("gflanguages")
    assert package is not None  # it is a dependency
    folder = Path(str(package.origin)).parent / "data" / "languages"
    if not (folder / "en_Latn.textproto").exists():
        raise RuntimeError(f"The gflanguages package has no alphabets in {folder}")
    path = folder / f"{language.language}_{language.usual_script}.textproto"
    record = _BASE_LETTERS.search(path.read_text("utf-8")) if path.exists() else None
    if not record:
        return ""
    letters = "".join(letter for letter in record[1].split() if len(letter) == 1)
    return letters + "¿¡" if language.language == "es" else letters


def find_proxies(letters: str, can_write: Callable[[str], bool]) -> dict[str, str]:
    """Return a proxy for each of `letters` that the model cannot write, where there is one.

    The proxy of a punctuation mark, such as `¿`, is the empty string.
    """
    proxies = {}
    for letter in letters:
        if can_write(letter):
            continue
        proxy = letter.lower()
        if not can_write(proxy):
            unaccented = "".join(filter(str.isalpha, unicodedata.normalize("NFD", proxy)))
            proxy = _TRANSLITERATIONS.get(proxy, unaccented)
        if (proxy and can_write(proxy)) or not letter.isalpha():
            proxies[letter] = proxy
    return proxies


def spellings(word: str, proxies: dict[str, str], opens_sentence: bool) -> dict[str, str]:
    """Return each spelling of a word with a proxy for its first UNKNOWN, and the letter meant.

    Where a capital and a small letter have the same proxy, the one that suits the place is meant.
    """
    before, _, after = word.partition(UNKNOWN)
    is_first_letter = not any(map(str.isalnum, before))
    other_letters = [character for character in before + after if character.isalpha()]
    is_in_capitals = len(other_letters) > 1 and all(map(str.isupper, other_letters))
    prefers_capital = is_in_capitals or (is_first_letter and opens_sentence)
    may_be_capital = is_in_capitals or not before[-1:].isalnum()  # as in `API-Änderung`, `l'État`
    letters_by_spelling: dict[str, str] = {}
    for letter in sorted(proxies, key=lambda letter: letter.isupper() != prefers_capital):
        if (may_be_capital or letter.islower()) and (letter.isalpha() or is_first_letter):
            spelling = before + proxies[letter] + after.replace(UNKNOWN, "")
            if spelling:
                letters_by_spelling.setdefault(
                    spelling.lower() if is_in_capitals else spelling, letter
                )
    return letters_by_spelling
