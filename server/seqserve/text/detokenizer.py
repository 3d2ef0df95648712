"""From an output's tokens to the text of its answer."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from seqserve.constraints.vocabulary import Vocabulary
from seqserve.text.prompt import TextRules
from seqserve.text.tokenizer import Tokenizer

# What transformers' clean_up_tokenization_spaces takes the spaces from, in its order.
_SPACED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")
_MAY_BE_SPACED = re.compile(r"\s[\s'nrv]*\Z")
_CODE = re.compile(r"[@={}$^_]|\( | \)")  # a program's spaces are its own
_ENDS_IN_DOUBT = re.compile(r" [.,!?]?\Z")


def stray_marks(sent: str, is_translation: bool) -> str:
    """The marks that this input never has a space before. French has one before ? and !."""
    marks = ".," if is_translation else ".,!?"
    is_tokenized = any(f" {mark} " in f"{sent} " for mark in ".,!?")
    return marks if not is_tokenized and re.search(r"\w[.,!?]", sent) else ""


@dataclass(frozen=True)
class Detokenizer:
    tokenizer: Tokenizer
    rules: TextRules
    stop: Sequence[str] = ()
    sentinels: bool = False
    cleans: bool = False
    strips: bool = False  # it is a piece, which goes between the document's own spaces
    exactly: Vocabulary | None = None  # as a constraint saw it. Some tokenizers trim their text.
    verbatim: str | None = None  # the answer, where it was given
    stray: str = ""  # marks that take no space before them
    marks_unknown: bool = False  # the unknown token is U+FFFD, and is not dropped
    vocabulary: Callable[[], Vocabulary] | None = None  # if the tokenizer's tokens simply join

    def answer(self, tokens: list[int]) -> str:
        """Of all of them, whatever `stop` says."""
        if self.verbatim is not None:
            return self.verbatim
        text = self.clean(self.decode(tokens))
        return self.rules.answer(text.strip() if self.strips else text)

    def decode(self, tokens: list[int]) -> str:
        unknown = self.tokenizer.unknown if self.marks_unknown else None
        vocabulary = self.exactly or (self.vocabulary and unknown in tokens and self.vocabulary())
        if not vocabulary:
            return self.tokenizer.decode(tokens, self.sentinels)
        parts = ("\ufffd".encode() if one == unknown else vocabulary.tokens[one] for one in tokens)
        text = b"".join(parts).decode(errors="replace")
        return text.removeprefix(" ") if vocabulary.drops_first_space else text

    def begins_word(self, token: int) -> bool:
        return bool(self.vocabulary and self.vocabulary().tokens[token].startswith(b" "))

    def piece(self, token: int) -> str:
        """One token by itself, as it would be in the middle of an answer."""
        twice, once = (self.tokenizer.decode([token] * n, sentinels=True) for n in (2, 1))
        return twice[len(once) :] or self.tokenizer.controls.get(token, once)

    def clean(self, text: str, before: str = "") -> str:
        """`before` is the answer so far."""
        for spaced in _SPACED if self.cleans else ():
            text = text.replace(spaced, spaced.strip())
        if (
            self.stray
            and any(f" {mark}" in text for mark in self.stray)
            and not _CODE.search(before)
        ):
            code = _CODE.search(text)
            end = code.start() if code else len(text)
            text = re.sub(
                rf" (?=[{self.stray}](?:\s|\Z))", lambda m: m[0] * (m.start() >= end), text
            )
        return text

    def may_change(self, text: str) -> bool:
        """Whether what comes next could alter its end."""
        if self.stray and _ENDS_IN_DOUBT.search(text):
            return True
        if self.cleans:
            return bool(_MAY_BE_SPACED.search(text))
        return self.strips and text[-1:].isspace()
