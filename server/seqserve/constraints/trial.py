"""Tries a new constraint in a helper's worker, where it can hang or crash at no cost to others."""

from pathlib import Path
from typing import Any

from seqserve.constraints.grammar import ConstraintCompiler, ConstraintMatcher
from seqserve.constraints.lark import ConstraintError
from seqserve.constraints.vocabulary import Vocabulary
from seqserve.contract.generation import Constraint


class ConstraintChecker:
    """Compiles constraints for one vocabulary."""

    def __init__(self, token_bytes: Any, size: int) -> None:
        self._compiler = ConstraintCompiler(Vocabulary(token_bytes, size))
        self._compiler.vocabulary.unwritable_characters("a")  # builds its tables, for every worker

    def check(self, kind: str, text: str, banned: list[str]) -> tuple[str | None, int]:
        """Return why the constraint cannot be used, if it cannot, and the bytes that it takes."""
        bytes_before = _resident_bytes()
        try:
            compiled = self._compiler.compile(Constraint(kind, text, tuple(banned)))
        except ConstraintError as error:
            return str(error), 0
        except (ValueError, TypeError, AttributeError, RecursionError):
            return "is not well formed", 0
        # Beams and drafts roll the matcher back, which some of Lark's extensions do not allow.
        # Trying each one-byte token as the first makes it roll back now.
        matcher = ConstraintMatcher(self._compiler, compiled, end_ids=[])
        for token in self._compiler.vocabulary.by_byte.values():
            matcher.accepts([token])
        problem = None if matcher.accepts([]) else matcher.dead_end_reason([])
        return problem, max(0, _resident_bytes() - bytes_before)


def _resident_bytes() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0])
