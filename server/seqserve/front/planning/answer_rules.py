"""What a request asks of its answers: how they start, stop and are spelt, and what they match."""

import json
import sys
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import orjson

from seqserve.constraints.vocabulary import Vocabulary
from seqserve.contract.generation import Constraint, ModelFacts
from seqserve.contract.lru import LruCache
from seqserve.contract.parameters import CONSTRAINTS, MAX_CONSTRAINT_CHARS, AnswerOptions, Decoding
from seqserve.request.errors import RequestError, invalid
from seqserve.text.detokenizer import Detokenizer
from seqserve.text.model_languages import ModelLanguages
from seqserve.text.prompt import TextRules
from seqserve.text.tokenizer import Tokenizer

MAX_PHRASE_CHARS = 256
MAX_BAD_WORD_TOKENS = 64
MAX_CHOICE_CHARS = 1_000_000  # of all of a request's choices together
CHOICES_CACHE_BYTES = 32 << 20
# Choices are scored, and not searched for. So they cannot go with a parameter that steers a search,
# unless it has this value, which does nothing.
_NEUTRAL_FOR_CHOICES = {
    field.name: field.default
    for field in fields(Decoding)
    if field.name not in ("max_new_tokens", "num_return_sequences", "top_n_tokens", "seed")
} | {"min_length": 0, "answer_prefix": None}


class ForcedAnswers(NamedTuple):
    """Answers that the model scores in place of writing its own: a target, or the choices."""

    texts: list[str]
    ids: str  # as in GenerateJob.answers, and in the same order as `texts`
    longest: int  # in tokens, with the opening and end tokens
    shortest: int


@dataclass(frozen=True)
class AnswerRules:
    """How a request's answers are decoded and spelt."""

    detokenizer: Detokenizer
    passes: list[Decoding]  # a segment is run once for each
    prefix: tuple[int, ...]  # the tokens of `answer_prefix`
    constraint: Constraint | None


class AnswerPlanner:
    """Turns the parameters about answers into tokens and rules, for one model."""

    def __init__(
        self, tokenizer: Tokenizer, languages: ModelLanguages, facts: ModelFacts, max_tokens: int
    ) -> None:
        self._tokenizer = tokenizer
        self._facts = facts
        self._max_tokens = max_tokens
        # The token that every answer opens with, such as BART's <s>, unless a language's does.
        self.first_token = facts.forced_first
        if self.first_token is None and not languages.has_source_token:
            self.first_token = next(iter(tokenizer.start_ids), None)
        self._opening_tokens = int(self.first_token is not None or languages.opens_answers)
        self._choices = LruCache[Any, ForcedAnswers](CHOICES_CACHE_BYTES)

    def rules(
        self,
        parameters: dict[str, Any],
        options: AnswerOptions,
        passes: list[Decoding],
        text_rules: TextRules,
        *,
        special_tokens: bool,
        assembling_parameter: str | None,
    ) -> AnswerRules:
        """Return the rules for a request. Raises RequestError if its parameters clash.

        `parameters` are those that the request gave, and `options` have the defaults too.
        `assembling_parameter` names one that has an answer put together from several outputs.
        """
        kind = _constraint_kind(parameters, options, assembling_parameter)
        self._check_bans(parameters, options, kind)
        is_exact = bool(kind or parameters.get("banned"))  # cleaning would change what was checked
        detokenizer = Detokenizer(
            self._tokenizer,
            text_rules,
            stop=options.stop or (),
            sentinels=special_tokens,
            cleans=bool(options.clean_up_tokenization_spaces) and not is_exact,
            load_vocabulary=(lambda: self._vocabulary) if self._facts.token_bytes else None,
        )
        prefix: tuple[int, ...] = ()
        # A space belongs to the token after it, which is the model's to choose.
        if prefix_text := (options.answer_prefix or "").rstrip(" "):
            if assembling_parameter:
                raise _clash("answer_prefix", assembling_parameter)
            prefix = tuple(self._encode("parameters.answer_prefix", prefix_text, special_tokens))
        if prefix:
            passes = [self._with_room_for(prefix, decoding, parameters) for decoding in passes]
        if kind is None or kind == "choices":
            return AnswerRules(detokenizer, passes, prefix, None)
        banned = tuple(parameters.get("banned", ())) if kind == "regex" else ()
        constraint = Constraint(kind, _constraint_text(kind, getattr(options, kind)), banned)
        detokenizer = replace(detokenizer, exact_vocabulary=self._vocabulary)
        return AnswerRules(detokenizer, passes, prefix, constraint)

    def target(self, text: str, special_tokens: bool) -> ForcedAnswers:
        """Return an instance's target as the one answer to score. Raises RequestError."""
        ids = self._tokenizer.encode_answer(text, special_tokens)
        self._check_fits("target", ids)
        length = self._length_of(ids)
        return ForcedAnswers([text], json.dumps([ids]), length, length)

    def choices(self, texts: tuple[str, ...], special_tokens: bool, owner: str) -> ForcedAnswers:
        """Return the choices as answers to score. Raises RequestError.

        They are cached for each `owner`, so that timing shows no caller what another has sent.
        """
        key = (owner, texts, special_tokens)
        if (choices := self._choices.get(key)) is None:
            choices = self._tokenize_choices(texts, special_tokens)
            self._choices.put(key, choices, len(choices.ids) + sum(map(sys.getsizeof, texts)))
        return choices

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self._facts.token_bytes or "", self._facts.output_vocabulary)

    def _tokenize_choices(self, texts: tuple[str, ...], special_tokens: bool) -> ForcedAnswers:
        """Of several choices that have the same tokens, the first stands for all."""
        if (chars := sum(map(len, texts))) > MAX_CHOICE_CHARS:
            problem = f"has {chars} characters; the limit is {MAX_CHOICE_CHARS}"
            raise invalid("parameters.choices", problem)
        texts_by_ids: dict[tuple[int, ...], str] = {}
        for number, text in enumerate(texts):
            ids = self._encode(f"parameters.choices.{number}", text, special_tokens)
            texts_by_ids.setdefault(tuple(ids), text)
        sorted_ids = sorted(texts_by_ids)
        lengths = [self._length_of(ids) for ids in sorted_ids]
        return ForcedAnswers(
            texts=[texts_by_ids[ids] for ids in sorted_ids],
            ids=json.dumps(sorted_ids, separators=(",", ":")),
            longest=max(lengths),
            shortest=min(lengths),
        )

    def _check_bans(
        self, parameters: dict[str, Any], options: AnswerOptions, constraint_kind: str | None
    ) -> None:
        """Check the parameters that keep text out of an answer, or that end it."""
        if parameters.get("banned") and parameters.get("clean_up_tokenization_spaces"):
            raise _clash("banned", "clean_up_tokenization_spaces")
        if (
            self._facts.token_bytes is None
        ):  # what a token adds to the text then depends on the others
            problem = "cannot apply: this tokenizer rewrites its tokens"
            if constraint_kind not in (None, "choices"):
                raise invalid(f"parameters.{constraint_kind}", problem)
            if parameters.get("banned"):
                raise invalid("parameters.banned", problem)
        for name in ("stop", "banned"):
            field, phrases = f"parameters.{name}", parameters.get(name, ())
            if not all(0 < len(phrase) <= MAX_PHRASE_CHARS for phrase in phrases):
                raise invalid(field, f"should be of 1 to {MAX_PHRASE_CHARS} characters each")
            if any(phrase in (options.answer_prefix or "") for phrase in phrases):
                raise invalid(field, "has a phrase that is in answer_prefix")
        last_id = self._facts.output_vocabulary - 1
        for ids in parameters.get("bad_words_ids", ()):
            if not (0 < len(ids) <= MAX_BAD_WORD_TOKENS and 0 <= min(ids) <= max(ids) <= last_id):
                problem = f"should be lists of 1 to {MAX_BAD_WORD_TOKENS} ids, 0 to {last_id}"
                raise invalid("parameters.bad_words_ids", problem)

    def _with_room_for(
        self, prefix: tuple[int, ...], decoding: Decoding, parameters: dict[str, Any]
    ) -> Decoding:
        """Return the decoding with lengths that include the prefix, as a job's do.

        As in transformers, a caller counts the prefix in `max_length` but not in `max_new_tokens`.
        """
        prefix_tokens = len(prefix) + self._opening_tokens
        max_tokens, min_tokens = decoding.max_new_tokens, decoding.min_new_tokens
        if "max_length" not in parameters:
            max_tokens += prefix_tokens
        if min_tokens and "min_length" not in parameters:
            min_tokens += prefix_tokens
        max_tokens = min(max_tokens, self._max_tokens)
        if prefix_tokens >= max_tokens:
            problem = f"is {prefix_tokens} tokens, and leaves no room"
            raise invalid("parameters.answer_prefix", problem)
        min_tokens = min(min_tokens, max_tokens)
        return replace(decoding, max_new_tokens=max_tokens, min_new_tokens=min_tokens)

    def _encode(self, field: str, text: str, special_tokens: bool) -> list[int]:
        """Return the tokens of text that the model must write. Raises RequestError if it cannot."""
        encode, unknown = self._tokenizer.encode_answer, self._tokenizer.unknown_id
        ids = encode(text, special_tokens)
        if unknown in ids:
            lacking = (
                character for character in dict.fromkeys(text) if unknown in encode(character)
            )
            raise invalid(field, f"has {next(lacking, 'a word')!r}, which this model cannot write")
        self._check_fits(field, ids)
        return ids

    def _check_fits(self, field: str, ids: list[int]) -> None:
        if (length := self._length_of(ids)) > self._max_tokens:
            raise invalid(field, f"is {length} tokens; the limit is {self._max_tokens}")
        if max(ids, default=0) >= self._facts.output_vocabulary:
            raise invalid(field, "has a token that this model cannot write")

    def _length_of(self, ids: list[int] | tuple[int, ...]) -> int:
        """Return the tokens that an answer takes, with any opening token and the end token."""
        return self._opening_tokens + len(ids) + 1


def _constraint_kind(
    parameters: dict[str, Any], options: AnswerOptions, assembling_parameter: str | None
) -> str | None:
    """Return which of CONSTRAINTS the request has, if any. Raises RequestError if it clashes."""
    kinds = [kind for kind in CONSTRAINTS if getattr(options, kind) is not None]
    if not kinds:
        return None
    kind, *clashing = kinds
    clashing += [name for name in ("stop", "clean_up_tokenization_spaces") if parameters.get(name)]
    if assembling_parameter:
        clashing.append(assembling_parameter)
    if kind == "choices":
        for name, neutral in _NEUTRAL_FOR_CHOICES.items():
            if parameters.get(name, neutral) not in (neutral, []):
                clashing.append(name)
    if clashing:
        raise _clash(kind, clashing[0])
    return kind


def _constraint_text(kind: str, value: Any) -> str:
    try:
        text = value if isinstance(value, str) else orjson.dumps(value).decode()
    except TypeError:
        raise invalid(f"parameters.{kind}", "is nested too deeply, or is not JSON") from None
    if len(text) > MAX_CONSTRAINT_CHARS:
        problem = f"is {len(text)} characters; the limit is {MAX_CONSTRAINT_CHARS}"
        raise invalid(f"parameters.{kind}", problem)
    return text


def _clash(name: str, other_name: str) -> RequestError:
    return invalid(f"parameters.{name}", f"cannot go with {other_name}. Leave one of them out")
