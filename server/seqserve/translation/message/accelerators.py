"""Accelerators: the `&` of `E&xit` or the `_` of `_Open`, which gives a menu's item its key."""

import regex

from seqserve.translation.languages.words import UNLISTED, frequency
from seqserve.translation.message.tokens import MessageToken, find_tokens

MAX_LABEL_CHARS = 100
# An ampersand is none in a reference such as &amp;, in R&D, or in an address's query.
_AMPERSAND = regex.compile(r"(?<!&)&(?!#?\w+;|\w+=)(?:(?<!\p{Lu}&)|(?!\p{Lu}))(?=[\p{L}\d])")
_UNDERSCORE = regex.compile(r"(?<![\w./-])(?P<before>\p{L}*+)_(?P<after>\p{L}++)(?![\w/(]|\.\w)")
_LETTER = regex.compile(r"[\p{Latin}\p{Cyrillic}\p{Greek}\d]")
_ENDING = regex.compile(r"(?r)[.…:：\s]*\Z")


def find_accelerator(text: str, tokens: list[MessageToken], language: str) -> int | None:
    """Return the offset of a label's mark, if it has exactly one."""
    if len(text) > MAX_LABEL_CHARS:
        return None
    words = _blanked(text, tokens)
    if len(marks := list(_AMPERSAND.finditer(words))) == 1:
        return int(marks[0].start())
    if words.count("_") == 1 and (match := _UNDERSCORE.search(words)):
        before, after = match["before"], match["after"]
        # "Pre_vious" is one word with a mark in it, and "user_name" is a name in code.
        is_word = frequency(before + after, language) > UNLISTED
        is_two_words = min(len(before), len(after)) > 2 and before.islower()
        if not before or (is_word and not is_two_words):
            return int(match.end("before"))
    return None


def with_accelerator(translation: str, mark: str, key: str) -> str:
    """Mark the source's key if the translation has that letter, and else its first letter."""
    words = _blanked(translation, list(find_tokens(translation)))
    letters = [match.start() for match in _LETTER.finditer(words)]
    if not letters:  # as in Chinese and Japanese, which put the key in brackets after the label
        end = _ENDING.search(translation).start()
        return f"{translation[:end]}({mark}{key.upper()}){translation[end:]}"

    def rank(offset: int) -> tuple[bool, bool]:
        return words[offset].lower() != key.lower(), words[offset - 1 : offset].isalpha()

    offset = min(letters, key=rank)
    return translation[:offset] + mark + translation[offset:]


def _blanked(text: str, tokens: list[MessageToken]) -> str:
    characters = list(text)
    for token in tokens:
        characters[token.start : token.end] = " " * len(token.text)
    return "".join(characters)
