"""What the planner of an update gives back."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from seqserve.translation.files.base import ParsedFile, TranslationUnit
from seqserve.translation.files.source_file import FileWarning

Record = dict[str, Any]  # what the lock has for one result


class ResultError(Exception):
    """An existing result cannot be updated. The message is a clause, which follows its name."""


@dataclass
class Update:
    """The work that one result needs."""

    document: ParsedFile
    pending: dict[int, TranslationUnit]  # the units to translate, by their index in the document
    # Takes their translations, and returns the result's bytes, or None if it stays, and its record.
    finish: Callable[[dict[int, str]], tuple[bytes | None, Record]]
    outdated: list[FileWarning] = field(default_factory=list)  # what the update mends
    # Finds people's translations whose placeholders or tags are wrong. Those it leaves alone.
    find_mismatches: Callable[[], list[FileWarning]] = list
    replaced_reviews: list[FileWarning] = field(default_factory=list)


def digest(text: str | bytes) -> str:
    """Return a short hash, which is all that the lock keeps of a text."""
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    return hashlib.blake2b(data, digest_size=6).hexdigest()


def replaced_review(line: int, translation: str) -> FileWarning:
    """Return the warning that keeps a person's words in sight, once their source has changed."""
    message = f"The source of a reviewed translation has changed. That was: {translation.strip()!r}"
    return FileWarning(line, "review", message)
