"""What a request asks of its answers: how they start, stop and are spelt, and what they match."""

import json
import sys
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import orjson

from seqserve.constraints.vocabulary import Vocabulary
from seqserve.contract.generation import Constraint, ModelFacts
from seqserve.contract.lru import Lru
from seqserve.contract.parameters import (
    CONSTRAINTS,
    MAX_CONSTRAINT_CHARS,
    Decoding,
    Handling,
)
from seqserve.request.errors import RequestError, invalid
from seqserve.text.detokenizer import Detokenizer
from seqserve.text.languages import ModelLanguages
from seqserve.text.prompt import TextRules
from seqserve.text.tokenizer import Tokenizer

MAX_PHRASE_CHARS = 256
MAX_CHOICE_CHARS = 1_000_000  # together
CHOICES_CACHE_BYTES = 32 << 20
_SEARCHING = {f.name: f.default for f in fields(Decoding)} | {
    "min_length": 0,
    "answer_prefix": None,
}
_FOR_CHOICES = ("max_new_tokens", "num_return_sequences", "top_n_tokens", "seed")


class Given(NamedTuple):
    """Answers to score."""

    texts: list[str]
    ids: str  # as GenerateJob.answers, in the same order
    longest: int  # in tokens, with the end
    shortest: int


@dataclass(frozen=True)
class AnswerRules:
    detokenizer: Detokenizer
    passes: list[Decoding]
    prefix: tuple[int, ...]
    constraint: Constraint | None


class AnswerPlanner:
    def __init__(
        self, tokenizer: Tokenizer, languages: ModelLanguages, facts: ModelFacts, most: int
    ) -> None:
        self._tokenizer = tokenizer
        self._facts = facts
        self._most = most  # tokens in an answer
        self.first = facts.forced_first  # what answers open with, unless a language does
        if self.first is None and not languages.is_framed:
            self.first = next(iter(tokenizer.before), None)  # BART's <s>
        self._opening = int(self.first is not None or languages.opens_answers)
        self._choices = Lru[Any, Given](CHOICES_CACHE_BYTES)

    def rules(
        self, asked: dict[str, Any], handling: Handling, passes: list[Decoding], text: TextRules
    ) -> AnswerRules:
        kind = self._check(asked, handling)
        is_exact = bool(kind or asked.get("banned"))  # cleaning would change what was checked
        cleans = bool(handling.clean_up_tokenization_spaces) and not is_exact
        detokenizer = Detokenizer(
            self._tokenizer, text, handling.stop or (), handling.special_tokens, cleans
        )
        if self._facts.written:
            detokenizer = replace(detokenizer, vocabulary=lambda: self._vocabulary)
        if prefix := self._prefix(handling):
            passes = [self._after_prefix(one, len(prefix) + self._opening, asked) for one in passes]
        if kind in (None, "choices"):
            return AnswerRules(detokenizer, passes, prefix, None)
        constraint = _constraint(kind, getattr(handling, kind))
        if kind == "regex":
            constraint = replace(constraint, banned=tuple(asked.get("banned", ())))
        return AnswerRules(
            replace(detokenizer, exactly=self._vocabulary), passes, prefix, constraint
        )

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self._facts.written or "", self._facts.output_vocabulary)

    def target(self, text: str, special_tokens: bool) -> Given:
        ids = self._tokenizer.encode_answer(text, special_tokens)
        self._check_answer("target", ids)
        length = len(ids) + self._opening + 1
        return Given([text], json.dumps([ids]), length, length)

    def choices(self, texts: tuple[str, ...], special_tokens: bool, owner: str) -> Given:
        """Cached for each `owner`."""
        if (given := self._choices.get(key := (owner, texts, special_tokens))) is None:
            given = self._tokenized(texts, special_tokens)
            self._choices.put(key, given, len(given.ids) + sum(map(sys.getsizeof, texts)))
        return given

    def _tokenized(self, texts: tuple[str, ...], special_tokens: bool) -> Given:
        """Of those that are the same tokens, the first stands for all."""
        if (chars := sum(map(len, texts))) > MAX_CHOICE_CHARS:
            raise invalid(
                "parameters.choices", f"has {chars} characters; the limit is {MAX_CHOICE_CHARS}"
            )
        found: dict[tuple[int, ...], str] = {}
        for number, text in enumerate(texts):
            field, ids = (
                f"parameters.choices.{number}",
                self._tokenizer.encode_answer(text, special_tokens),
            )
            self._require_writable(field, text, ids)
            self._check_answer(field, ids)
            found.setdefault(tuple(ids), text)
        order = sorted(found)
        lengths = [len(ids) + self._opening + 1 for ids in order]
        encoded = json.dumps(order, separators=(",", ":"))
        return Given([found[ids] for ids in order], encoded, max(lengths), min(lengths))

    def _check(self, asked: dict[str, Any], handling: Handling) -> str | None:
        """Returns which constraint it has."""
        kinds = [kind for kind in CONSTRAINTS if getattr(handling, kind) is not None]
        kind, others = next(iter(kinds), None), kinds[1:]
        if kind:
            others += [n for n in ("stop", "clean_up_tokenization_spaces") if asked.get(n)]
            others += _in_pieces(handling)
        if kind == "choices":
            neutral = _SEARCHING.items()
            others += [
                n for n, v in neutral if n not in _FOR_CHOICES and asked.get(n, v) not in (v, [])
            ]
        if kind and others:
            raise _clash(kind, others[0])
        if asked.get("banned") and asked.get("clean_up_tokenization_spaces"):
            raise _clash("banned", "clean_up_tokenization_spaces")
        for name in (
            kind if kind != "choices" else None,
            "banned" if asked.get("banned") else None,
        ):
            if name and self._facts.written is None:
                raise invalid(
                    f"parameters.{name}", "cannot apply: this tokenizer rewrites its tokens"
                )
        for name in ("stop", "banned"):
            if not all(0 < len(one) <= MAX_PHRASE_CHARS for one in asked.get(name, ())):
                raise invalid(
                    f"parameters.{name}", f"should be of 1 to {MAX_PHRASE_CHARS} characters each"
                )
            if any(one in (handling.answer_prefix or "") for one in asked.get(name, ())):
                raise invalid(f"parameters.{name}", "has a phrase that is in answer_prefix")
        last = self._facts.output_vocabulary - 1
        for ids in asked.get("bad_words_ids", ()):
            if not (0 < len(ids) <= 64 and 0 <= min(ids) <= max(ids) <= last):
                raise invalid(
                    "parameters.bad_words_ids", f"should be lists of 1 to 64 ids, 0 to {last}"
                )
        return kind

    def _prefix(self, handling: Handling) -> tuple[int, ...]:
        # A space belongs to the token after it, which is the model's to choose.
        if not (text := (handling.answer_prefix or "").rstrip(" ")):
            return ()
        if others := _in_pieces(handling):
            raise _clash("answer_prefix", others[0])
        ids = self._tokenizer.encode_answer(text, handling.special_tokens)
        self._require_writable("parameters.answer_prefix", text, ids)
        self._check_answer("parameters.answer_prefix", ids)
        return tuple(ids)

    def _after_prefix(self, decoding: Decoding, tokens: int, asked: dict[str, Any]) -> Decoding:
        """As in transformers, the prefix counts in `max_length` but not in `max_new_tokens`."""
        most, least = decoding.max_new_tokens, decoding.min_new_tokens
        most = min(self._most, most + (0 if "max_length" in asked else tokens))
        least += 0 if "min_length" in asked or not least else tokens
        if tokens >= most:
            raise invalid("parameters.answer_prefix", f"is {tokens} tokens, and leaves no room")
        return replace(decoding, max_new_tokens=most, min_new_tokens=min(least, most))

    def _require_writable(self, field: str, text: str, ids: list[int]) -> None:
        if (unknown := self._tokenizer.unknown) in ids:
            encode = self._tokenizer.encode_answer
            lacking = next((c for c in dict.fromkeys(text) if unknown in encode(c)), "a word")
            raise invalid(field, f"has {lacking!r}, which this model cannot write")

    def _check_answer(self, field: str, ids: list[int]) -> None:
        if (tokens := len(ids) + self._opening + 1) > self._most:
            raise invalid(field, f"is {tokens} tokens; the limit is {self._most}")
        if max(ids, default=0) >= self._facts.output_vocabulary:
            raise invalid(field, "has a token that this model cannot write")


def _constraint(kind: str, value: Any) -> Constraint:
    try:
        text = value if isinstance(value, str) else orjson.dumps(value).decode()
    except TypeError:
        raise invalid(f"parameters.{kind}", "is nested too deeply, or is not JSON") from None
    if len(text) > MAX_CONSTRAINT_CHARS:
        problem = f"is {len(text)} characters; the limit is {MAX_CONSTRAINT_CHARS}"
        raise invalid(f"parameters.{kind}", problem)
    return Constraint(kind, text)


def _in_pieces(handling: Handling) -> list[str]:
    """The parameters that keep an answer from being one output of the model's."""
    return ["split"] * (handling.split in ("sentences", "chunks")) + ["protect"] * bool(
        handling.protect
    )


def _clash(name: str, other: str) -> RequestError:
    return invalid(f"parameters.{name}", f"cannot go with {other}. Leave one of them out")
