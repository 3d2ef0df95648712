"""From an output's tokens to the text of its answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from seqserve.constraints.vocabulary import Vocabulary
from seqserve.text.prompt import TextRules
from seqserve.text.tokenizer import Tokenizer

# What transformers' clean_up_tokenization_spaces takes the spaces from, in its order.
_SPACED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")
_MAY_BE_SPACED = re.compile(r"\s[\s'nrv]*\Z")


@dataclass(frozen=True)
class Spelling:
    tokenizer: Tokenizer
    rules: TextRules
    stop: Sequence[str] = ()
    sentinels: bool = False
    cleans: bool = False
    strips: bool = False  # it is a piece, which goes between the document's own spaces
    exactly: Vocabulary | None = None  # as a constraint saw it. Some tokenizers trim their text.
    verbatim: str | None = None  # the answer, where it was given

    def answer(self, tokens: list[int]) -> str:
        """Of all of them, whatever `stop` says."""
        if self.verbatim is not None:
            return self.verbatim
        text = self.clean(self.decode(tokens))
        return self.rules.answer(text.strip() if self.strips else text)

    def decode(self, tokens: list[int]) -> str:
        if self.exactly is None:
            return self.tokenizer.decode(tokens, self.sentinels)
        text = b"".join(self.exactly.tokens[token] for token in tokens).decode(errors="replace")
        return text.removeprefix(" ") if self.exactly.drops_first_space else text

    def piece(self, token: int) -> str:
        """One token by itself, as it would be in the middle of an answer."""
        twice, once = (self.tokenizer.decode([token] * n, sentinels=True) for n in (2, 1))
        return twice[len(once) :] or self.tokenizer.controls.get(token, once)

    def clean(self, text: str) -> str:
        for spaced in _SPACED if self.cleans else ():
            text = text.replace(spaced, spaced.strip())
        return text

    def may_change(self, text: str) -> bool:
        """Whether what comes next could alter its end."""
        if self.cleans:
            return bool(_MAY_BE_SPACED.search(text))
        return self.strips and text[-1:].isspace()
