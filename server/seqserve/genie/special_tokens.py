"""Converts between ThingTalk's tokens and the words that a model reads and writes for them.

A model that was trained with `preprocess_special_tokens` knows `@com.bing` as `@ bing`. Its folder
has a file with all such pairs.
"""

import re
from dataclasses import replace

from seqserve.formats.genie_folder import GenieFolder
from seqserve.formats.json_file import read_json
from seqserve.text.input_parts import InputPart

# Symbols that T5's vocabulary lacks, each with the one that genienlp writes in its place.
_T5_SUBSTITUTES = (("^^", "%"), ("~", "#"))


class SpecialTokens:
    """One model's special tokens. If it was trained without them, no text is changed."""

    def __init__(self, folder: GenieFolder, is_t5: bool) -> None:
        file = folder.path / "special-token-preprocessing.json"
        is_enabled = folder.get("preprocess_special_tokens")
        pairs = read_json(file) if is_enabled and file.exists() else []
        self._spellings: dict[str, str] = dict(reversed(pairs))  # a token's first pair wins
        # For the way back: a spelling, a pattern for it as whole words, and what replaces that.
        self._restorations: list[tuple[str, re.Pattern[str], str]] = []
        for token, spelling in pairs:
            pattern = re.compile(f"(?<![^ ]){re.escape(spelling)}(?![^ ])")
            self._restorations.append((spelling, pattern, token.replace("\\", r"\\")))
        self._substitutes = (
            _T5_SUBSTITUTES if is_enabled and is_t5 and not folder.is_july_2021 else ()
        )

    def spell_out(self, parts: list[InputPart]) -> list[InputPart]:
        """Return the parts that are not empty, with each special token spelt as its words.

        As in training, a token is replaced only if a space follows it, so the last word never is.
        """
        parts = [part for part in parts if part.text]
        spelt_parts = []
        for index, part in enumerate(parts):
            # A word at the edge of a part is whole only if the neighbouring part has a space there.
            has_space_before = index == 0 or parts[index - 1].text.endswith(" ")
            has_space_after = index + 1 < len(parts) and parts[index + 1].text.startswith(" ")
            words = part.text.split(" ")
            start = 0 if has_space_before else 1
            end = len(words) if has_space_after else len(words) - 1
            words[start:end] = [self._spellings.get(word, word) for word in words[start:end]]
            text = " ".join(words)
            for symbol, substitute in self._substitutes:
                text = text.replace(symbol, substitute)
            spelt_parts.append(replace(part, text=text))
        return spelt_parts

    def restore(self, text: str) -> str:
        """Return a model's output with the special tokens put back."""
        for symbol, substitute in self._substitutes:
            text = text.replace(substitute, symbol)
        for spelling, pattern, replacement in self._restorations:
            if spelling in text:
                text = pattern.sub(replacement, text)
        return text
