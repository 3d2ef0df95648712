"""Turns an output's tokens into the text of its answer.

There are three steps: decode the tokens, remove spaces that tokenization left before punctuation,
and apply the model's text rules. `stream_text.py` takes the same steps a token at a time.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from seqserve.constraints.vocabulary import Vocabulary
from seqserve.text.prompt import TextRules
from seqserve.text.tokenizer import Tokenizer

# transformers' clean_up_tokenization_spaces strips the spaces from these, in this order.
_CLEANED_UP = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")
# The end of a text that the next token could turn into one of those.
_MAY_BE_CLEANED_UP = re.compile(r"\s[\s'nrv]*\Z")
# The end of a text whose space the next token could show to be a stray one.
_MAY_BE_STRAY_SPACE = re.compile(r" [.,!?]?\Z")
# A sign that the text is a program, whose spaces must stay as they are.
_CODE = re.compile(r"[@={}$^_]|\( | \)")
_REPLACEMENT = "\N{REPLACEMENT CHARACTER}".encode()


def stray_marks(source: str, is_translation: bool) -> str:
    """Return the punctuation marks that should have no space before them in the answer.

    The answer follows its source. There are no such marks if the source is written like
    "hello , world", or if it has no punctuation to judge by.
    """
    is_pretokenized = any(f" {mark} " in f"{source} " for mark in ".,!?")
    if is_pretokenized or not re.search(r"\w[.,!?]", source):
        return ""
    return ".," if is_translation else ".,!?"  # French has a space before ? and !


@dataclass(frozen=True)
class Detokenizer:
    """The way that one instance's outputs become text."""

    tokenizer: Tokenizer
    rules: TextRules
    stop: Sequence[str] = ()  # the stop strings, which `StreamText` applies
    sentinels: bool = False  # show special tokens such as T5's <extra_id_0>
    cleans: bool = False  # do as transformers' clean_up_tokenization_spaces does
    strips: bool = False  # the answer is a segment's, and goes between the document's own spaces
    # If set, the text is the tokens' bytes, as a constraint saw it. Some tokenizers would trim it.
    exact_vocabulary: Vocabulary | None = None
    verbatim: str | None = None  # the answer's text, if the caller gave it to be scored
    stray: str = ""  # the punctuation marks that take no space before them
    marks_unknown: bool = False  # write the unknown token as U+FFFD, and do not drop it
    # Loads the tokens' bytes. It is None unless an answer is simply those bytes joined.
    load_vocabulary: Callable[[], Vocabulary] | None = None

    def answer(self, tokens: list[int]) -> str:
        """Return the final text of all these tokens. Stop strings are not applied."""
        if self.verbatim is not None:
            return self.verbatim
        text = self.clean(self.decode(tokens))
        if self.strips:
            text = text.strip()
        return self.rules.answer(text)

    def decode(self, tokens: list[int]) -> str:
        """Return the tokens' text, before any cleaning."""
        unknown_id = self.tokenizer.unknown_id if self.marks_unknown else None
        if self.exact_vocabulary is not None:
            vocabulary = self.exact_vocabulary
        elif self.load_vocabulary is not None and unknown_id in tokens:
            vocabulary = self.load_vocabulary()
        else:
            return self.tokenizer.decode(tokens, self.sentinels)
        pieces = (_REPLACEMENT if id_ == unknown_id else vocabulary.tokens[id_] for id_ in tokens)
        text = b"".join(pieces).decode(errors="replace")
        return text.removeprefix(" ") if vocabulary.drops_first_space else text

    def token_text(self, token: int) -> str:
        """Return one token's text, as it would be in the middle of an answer."""
        tokenizer = self.tokenizer
        if token not in tokenizer.token_texts:
            # A tokenizer may drop the space of a first token, so this decodes it in second place.
            once = tokenizer.decode([token], sentinels=True)
            twice = tokenizer.decode([token, token], sentinels=True)
            tokenizer.token_texts[token] = twice[len(once) :] or tokenizer.controls.get(token, once)
        return tokenizer.token_texts[token]

    def clean(self, text: str, preceding: str = "") -> str:
        """Remove the spaces that tokenization left. In a stream, `preceding` is the text so far."""
        if self.cleans:
            for spaced in _CLEANED_UP:
                text = text.replace(spaced, spaced.strip())
        if (
            self.stray
            and any(f" {mark}" in text for mark in self.stray)
            and not _CODE.search(preceding)
        ):
            text = _remove_stray_spaces(text, self.stray)
        return text

    def may_change(self, text: str) -> bool:
        """Return whether the next token could change how the end of this text is cleaned."""
        if self.stray and _MAY_BE_STRAY_SPACE.search(text):
            return True
        if self.cleans:
            return bool(_MAY_BE_CLEANED_UP.search(text))
        return self.strips and text[-1:].isspace()


def _remove_stray_spaces(text: str, marks: str) -> str:
    """Remove the space before each of `marks` that ends a word, up to the first sign of code."""
    code = _CODE.search(text)
    prose_end = code.start() if code else len(text)
    stray_space = rf" (?=[{marks}](?:\s|\Z))"
    return re.sub(stray_space, lambda space: "" if space.start() < prose_end else " ", text)
