"""Compiles a constraint with llguidance, and follows one job's output through it.

llguidance's matcher consumes tokens one at a time, and gives a mask of those that may come next.
Two things are added here. One matcher serves all of a job's beams and drafts, by rolling back to
where a sequence differs from the last. And a tokenizer may drop the space that starts an answer,
so an answer's first token is matched without that space.
"""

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

# Together with llguidance's own limits, these keep one mask to tens of milliseconds.
_LIMITS = LLParserLimits(max_lexer_states=50_000, max_grammar_size=100_000, verbose_errors=False)
_MAX_CACHED_MASKS = 64  # a draft asks for the same masks as the step that checks it
_MAX_FORCED_BYTES = 256  # that are offered as one draft
_MAX_REASON_CHARS = 300  # of llguidance's own message


class CompiledConstraint(NamedTuple):
    """A constraint that is ready to use. Jobs share it, and each copies the matcher."""

    matcher: LLMatcher
    first_mask: Mask  # the tokens that may come while the answer has no text yet


class _TokenTable:
    """A vocabulary in the form in which llguidance takes a tokenizer.

    It has the model's tokens, then an extra token for each byte, and then an end token. The extra
    tokens let any bytes be fed to a matcher, and never appear in a mask.
    """

    bos_token_id = None

    def __init__(self, tokens: list[bytes]) -> None:
        # To llguidance, a token that starts with the byte 0xff is a special one.
        model_tokens = [token or b"\xff<%d>" % id_ for id_, token in enumerate(tokens)]
        byte_tokens = [bytes([byte]) for byte in range(256)]
        self.tokens = [*model_tokens, *byte_tokens, b"\xff<end>"]
        self.eos_token_id = len(self.tokens) - 1
        self._first_byte_id = len(tokens)

    def __call__(self, text: bytes) -> list[int]:
        return [self._first_byte_id + byte for byte in text]


class ConstraintCompiler:
    """Compiles constraints for one model's vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.first_byte_id = len(vocabulary.tokens)  # where the extra tokens for bytes start
        self.tokenizer = LLTokenizer(TokenizerWrapper(_TokenTable(vocabulary.tokens)))
        self._text_mask = vocabulary.mask(
            [id_ for id_, token in enumerate(vocabulary.tokens) if token]
        )

        # If the first space is dropped, the first token needs a table of its own. A token that is
        # only a space then writes nothing, so any constraint allows it there.
        self._initial_tokenizer: LLTokenizer | None = None
        dropped_spaces = []
        if vocabulary.drops_first_space:
            initial_table = _TokenTable(vocabulary.initial_tokens)
            self._initial_tokenizer = LLTokenizer(TokenizerWrapper(initial_table))
            dropped_spaces = [id_ for id_, token in enumerate(vocabulary.tokens) if token == b" "]
        self._dropped_space_mask = vocabulary.mask(dropped_spaces)

    def compile(self, constraint: Constraint) -> CompiledConstraint:
        """Compile a constraint. Raises ConstraintError if it is invalid or cannot be written."""
        lark = to_lark(constraint, self.vocabulary)
        matcher = LLMatcher(self.tokenizer, lark, log_level=0, limits=_LIMITS)
        _raise_if_failed(matcher)

        initial_matcher = matcher
        if self._initial_tokenizer is not None:
            initial_matcher = LLMatcher(self._initial_tokenizer, lark, log_level=0, limits=_LIMITS)
        first_mask = self.mask(initial_matcher)
        if "NoExtension" in initial_matcher.get_error():  # no token at all may come first
            require_writable(constraint.text, self.vocabulary)  # name the character, if one is why
            raise ConstraintError("matches nothing that this model can write")
        _raise_if_failed(initial_matcher)
        require_writable(_forced_text(matcher), self.vocabulary)

        # After a space that is dropped, the next token's own space does count.
        can_start_with_space = self._dropped_space_mask.any() and matcher.validate_tokens(
            [self.first_byte_id + ord(" ")]
        )
        if not (first_mask.any() or can_start_with_space or matcher.is_accepting()):
            raise ConstraintError("must start with a character that this model cannot write")
        return CompiledConstraint(matcher, first_mask | self._dropped_space_mask)

    def mask(self, matcher: LLMatcher) -> Mask:
        """Return the model's tokens that write some text and that the matcher allows next."""
        bits = np.frombuffer(matcher.compute_bitmask(), np.uint32, len(self._text_mask))
        return bits & self._text_mask


class ConstraintMatcher:
    """Follows one job's outputs through a constraint.

    Each method takes `tokens`, a whole output so far without the decoder's start token. It need
    not continue the output of the call before.
    """

    def __init__(
        self, compiler: ConstraintCompiler, compiled: CompiledConstraint, end_ids: list[int]
    ) -> None:
        self._compiler = compiler
        self._vocabulary = compiler.vocabulary
        self._first_mask = compiled.first_mask
        self._end_ids = end_ids
        self._matcher = compiled.matcher.deep_copy()
        self._consumed: list[int] = []  # what the matcher has been fed
        self._masks: dict[tuple[int, ...], Mask] = {}

    def mask(self, tokens: Sequence[int]) -> Mask:
        """Return the tokens that may come next, with the end tokens if the output is a match."""
        key = tuple(tokens)
        if key not in self._masks:
            if len(self._masks) >= _MAX_CACHED_MASKS:
                self._masks.clear()
            self._masks[key] = self._compute_mask(tokens)
        return self._masks[key]

    def allows(self, tokens: Sequence[int], candidates: Iterable[int]) -> bool:
        """Return whether every candidate may come next. This is 100 times faster than `mask`."""
        token_bytes = self._vocabulary.tokens
        has_text = any(token_bytes[token] for token in tokens)
        if not has_text or not self._move_to(tokens):
            mask = self.mask(tokens)
            return all((mask[token // 32] >> (token % 32)) & 1 for token in candidates)
        for token in candidates:
            if token_bytes[token]:
                if not self._matcher.validate_tokens([token]):
                    return False
            elif token not in self._end_ids or not self._matcher.is_accepting():
                return False
        return True

    def accepts(self, tokens: Sequence[int]) -> bool:
        """Return whether the output is a whole match."""
        return self._move_to(tokens) and self._matcher.is_accepting()

    def forced_tokens(self, tokens: Sequence[int]) -> list[int]:
        """Return one likely tokenization of the text that must come next, to use as a draft."""
        if not self._move_to(tokens) or not self._consumed:
            return []
        text = self._matcher.compute_ff_bytes()[:_MAX_FORCED_BYTES].decode(errors="ignore")
        if not text:
            return []
        # The tokenizer may choose the extra token for a byte, which must become the model's own.
        first_byte_id = self._compiler.first_byte_id
        by_byte = self._vocabulary.by_byte
        table_ids = self._compiler.tokenizer.greedy_tokenize(text)
        ids = [by_byte.get(id_ - first_byte_id, id_) for id_ in table_ids]
        return ids if all(id_ < first_byte_id for id_ in ids) else []

    def dead_end_reason(self, tokens: Sequence[int]) -> str | None:
        """Return the reason why no token can follow, or None if the constraint is not why."""
        try:
            is_allowed = self._move_to(tokens)
            _raise_if_failed(self._matcher)
            if not is_allowed:
                return "does not match answer_prefix"
            require_writable(_forced_text(self._matcher), self._vocabulary)
        except ConstraintError as error:
            return str(error)
        if not self.mask(tokens).any():
            return "needs a character that this model cannot write"
        return None

    @cached_property
    def _end_mask(self) -> Mask:
        return self._vocabulary.mask(self._end_ids)

    def _compute_mask(self, tokens: Sequence[int]) -> Mask:
        vocabulary = self._vocabulary
        if not self._move_to(tokens):
            return np.zeros_like(self._end_mask)
        if any(vocabulary.tokens[token] for token in tokens):
            mask = self._compiler.mask(self._matcher)
        else:
            mask = self._first_mask
            if not tokens and vocabulary.opener is not None:
                mask = mask | vocabulary.mask([vocabulary.opener])
        if self._matcher.is_accepting():
            return mask | self._end_mask
        return mask

    def _move_to(self, tokens: Sequence[int]) -> bool:
        """Bring the matcher to the end of `tokens`, and return whether it allowed them all."""
        vocabulary, matcher = self._vocabulary, self._matcher
        wanted = [token for token in tokens if vocabulary.tokens[token]]
        if wanted and vocabulary.drops_first_space:
            # The first token is fed a byte at a time, without its space.
            first_bytes = vocabulary.initial_tokens[wanted[0]]
            wanted[:1] = [self._compiler.first_byte_id + byte for byte in first_bytes]

        matched = len(self._consumed)
        if wanted[:matched] != self._consumed:
            # Roll back to the prefix that the two share, which is measured with no Python loop.
            matched = sum(takewhile(bool, map(operator.eq, wanted, self._consumed)))
            matcher.rollback(len(self._consumed) - matched)
        if matched < len(wanted):
            matched += matcher.try_consume_tokens(wanted[matched:])
        self._consumed = wanted[:matched]
        return matched == len(wanted) and not matcher.is_error()


def _forced_text(matcher: LLMatcher) -> str:
    """Return the text that must come next, if there is only one possibility."""
    return matcher.compute_ff_bytes().decode(errors="ignore")


def _raise_if_failed(matcher: LLMatcher) -> None:
    if matcher.is_error():
        message, _, _parser_state = matcher.get_error().partition("<state>")
        reason = " ".join(message.split())
        raise ConstraintError(f"cannot be used: {reason[:_MAX_REASON_CHARS]}")
