"""A constraint compiled by llguidance, and one job's way through it."""

import operator
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from seqserve.constraints.lark import ConstraintError, require_writable, to_lark
from seqserve.constraints.vocabulary import Mask, Vocabulary
from seqserve.contract.generation import Constraint

# With llguidance's own limits on one mask, these keep it to tens of milliseconds.
_LIMITS = LLParserLimits(max_lexer_states=50_000, max_grammar_size=100_000, verbose_errors=False)
MASKS_KEPT = 64  # a draft asks for the same ones as the step that checks it


class Compiled(NamedTuple):
    matcher: LLMatcher
    first_mask: Mask


class _Table:
    """As llguidance takes a tokenizer. The model's tokens, then one for each byte, then an end."""

    bos_token_id = None

    def __init__(self, tokens: list[bytes]) -> None:
        own = [token or b"\xff<%d>" % id_ for id_, token in enumerate(tokens)]
        self.tokens = [*own, *(bytes([byte]) for byte in range(256)), b"\xff<end>"]
        self.eos_token_id = len(self.tokens) - 1
        self._bytes = len(tokens)

    def __call__(self, text: bytes) -> list[int]:
        return [self._bytes + byte for byte in text]


class Compiler:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.size = len(vocabulary.tokens)
        self.tokenizer = self._first_tokenizer = LLTokenizer(
            TokenizerWrapper(_Table(vocabulary.tokens))
        )
        if vocabulary.drops_first_space:
            self._first_tokenizer = LLTokenizer(TokenizerWrapper(_Table(vocabulary.as_first)))
        self._writing = vocabulary.mask([i for i, token in enumerate(vocabulary.tokens) if token])
        spaces = [i for i, token in enumerate(vocabulary.tokens) if token == b" "]
        self._unseen_first = vocabulary.mask(spaces if vocabulary.drops_first_space else [])

    def compile(self, constraint: Constraint) -> Compiled:
        """Raises ConstraintError."""
        lark = to_lark(constraint, self.vocabulary)
        matcher = first = LLMatcher(self.tokenizer, lark, log_level=0, limits=_LIMITS)
        _require_well(matcher)
        if self._first_tokenizer is not self.tokenizer:
            first = LLMatcher(self._first_tokenizer, lark, log_level=0, limits=_LIMITS)
        mask = self.mask(first)
        if "NoExtension" in first.get_error():
            require_writable(constraint.text, self.vocabulary)
            raise ConstraintError("matches nothing that this model can write")
        _require_well(first)
        require_writable(matcher.compute_ff_bytes().decode(errors="ignore"), self.vocabulary)
        has_space = self._unseen_first.any() and matcher.validate_tokens([self.size + ord(" ")])
        if not (mask.any() or has_space or matcher.is_accepting()):
            raise ConstraintError("must start with a character that this model cannot write")
        return Compiled(matcher, mask | self._unseen_first)

    def mask(self, matcher: LLMatcher) -> Mask:
        bits = np.frombuffer(matcher.compute_bitmask(), np.uint32, len(self._writing))
        return bits & self._writing


class Guide:
    """It takes any output so far, and winds back to where that leaves the last one."""

    def __init__(self, compiler: Compiler, compiled: Compiled, ends: list[int]) -> None:
        self._compiler = compiler
        self._compiled = compiled
        self._ends = ends
        self._matcher = compiled.matcher.deep_copy()
        self._taken: list[int] = []
        self._masks: dict[tuple[int, ...], Mask] = {}

    def mask(self, tokens: Sequence[int]) -> Mask:
        """`tokens` is without the decoder's start token."""
        if (key := tuple(tokens)) not in self._masks:
            if len(self._masks) >= MASKS_KEPT:
                self._masks.clear()
            self._masks[key] = self._mask(tokens)
        return self._masks[key]

    def allows(self, tokens: Sequence[int], following: Iterable[int]) -> bool:
        """Whether the mask would have all of these. It takes a hundredth of a mask's time."""
        written = self._compiler.vocabulary.tokens
        if not any(written[token] for token in tokens) or not self._follow(tokens):
            mask = self.mask(tokens)
            return all(mask[token // 32] >> token % 32 & 1 for token in following)
        return all(
            self._matcher.validate_tokens([token])
            if written[token]
            else token in self._ends and self._matcher.is_accepting()
            for token in following
        )

    def accepts(self, tokens: Sequence[int]) -> bool:
        return self._follow(tokens) and self._matcher.is_accepting()

    def forced(self, tokens: Sequence[int]) -> list[int]:
        """One likely way to write what must come next."""
        if not self._follow(tokens) or not self._taken:
            return []
        text = self._matcher.compute_ff_bytes()[:256].decode(errors="ignore")
        found = self._compiler.tokenizer.greedy_tokenize(text) if text else []
        own = [self._by_byte.get(t - self._compiler.size, t) for t in found]
        return own if all(token < self._compiler.size for token in own) else []

    def obstacle(self, tokens: Sequence[int]) -> str | None:
        """Why nothing can follow, if the constraint is the cause."""
        try:
            is_followed = self._follow(tokens)
            _require_well(self._matcher)
            if not is_followed:
                return "does not match answer_prefix"
            forced = self._matcher.compute_ff_bytes().decode(errors="ignore")
            require_writable(forced, self._compiler.vocabulary)
        except ConstraintError as error:
            return str(error)
        return None if self.mask(tokens).any() else "needs a character that this model cannot write"

    @cached_property
    def _end_mask(self) -> Mask:
        return self._compiler.vocabulary.mask(self._ends)

    @property
    def _by_byte(self) -> dict[int, int]:
        return self._compiler.vocabulary.by_byte

    def _mask(self, tokens: Sequence[int]) -> Mask:
        vocabulary = self._compiler.vocabulary
        if not self._follow(tokens):
            return np.zeros_like(self._end_mask)
        if any(vocabulary.tokens[token] for token in tokens):
            mask = self._compiler.mask(self._matcher)
        else:
            mask = self._compiled.first_mask
            if not tokens and vocabulary.opener is not None:
                mask = mask | vocabulary.mask([vocabulary.opener])
        return mask | self._end_mask if self._matcher.is_accepting() else mask

    def _follow(self, tokens: Sequence[int]) -> bool:
        """Returns whether the constraint allows them all."""
        vocabulary, matcher = self._compiler.vocabulary, self._matcher
        written = [token for token in tokens if vocabulary.tokens[token]]
        if written and vocabulary.drops_first_space:
            written[:1] = [self._compiler.size + byte for byte in vocabulary.as_first[written[0]]]
        shared = len(self._taken)
        if written[:shared] != self._taken:
            same = takewhile(bool, map(operator.eq, written, self._taken))
            shared = sum(same)
            matcher.rollback(len(self._taken) - shared)
        if shared < len(written):
            shared += matcher.try_consume_tokens(written[shared:])
        self._taken = written[:shared]
        return shared == len(written) and not matcher.is_error()


def _require_well(matcher: LLMatcher) -> None:
    if matcher.is_error():
        reason = " ".join(matcher.get_error().partition("<state>")[0].split())
        raise ConstraintError(f"cannot be used: {reason[:300]}")
