"""With `preprocess_special_tokens`, a model reads and writes `@com.bing` as `@ bing`."""

import re
from dataclasses import replace

from seqserve.formats.genie_folder import GenieFolder, read_json
from seqserve.text.input_parts import InputPart

_UNKNOWN_TO_T5 = (("^^", "%"), ("~", "#"))


class SpecialTokens:
    def __init__(self, folder: GenieFolder, is_t5: bool) -> None:
        file = folder.path / "special-token-preprocessing.json"
        is_on = folder.get("preprocess_special_tokens")
        pairs = read_json(file) if is_on and file.exists() else []
        self._words: dict[str, str] = dict(reversed(pairs))
        self._tokens = [
            (words, re.compile(f"(?<![^ ]){re.escape(words)}(?![^ ])"), token.replace("\\", r"\\"))
            for token, words in pairs
        ]
        self._swaps = _UNKNOWN_TO_T5 if is_on and is_t5 and not folder.is_july else ()

    def spell(self, segments: list[InputPart]) -> list[InputPart]:
        """Only a token with a space after it is replaced, so the last one stays, as in training."""
        segments = [segment for segment in segments if segment.text]
        spelt = []
        for index, segment in enumerate(segments):
            before = segments[index - 1].text[-1] if index else " "
            after = segments[index + 1].text[0] if index + 1 < len(segments) else "."
            words = segment.text.split(" ")
            for place in range(before != " ", len(words) - (after != " ")):
                words[place] = self._words.get(words[place], words[place])
            text = " ".join(words)
            for unknown, known in self._swaps:
                text = text.replace(unknown, known)
            spelt.append(replace(segment, text=text))
        return spelt

    def restore(self, text: str) -> str:
        for unknown, known in self._swaps:
            text = text.replace(known, unknown)
        for words, pattern, token in self._tokens:
            if words in text:
                text = pattern.sub(token, text)
        return text
