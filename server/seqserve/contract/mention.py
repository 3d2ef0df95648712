"""Defines the mention, which is what every annotator returns."""

from __future__ import annotations

from dataclasses import dataclass, field

from seqserve.contract.wire import wire


@wire
@dataclass(frozen=True)
class Mention:
    """A name at `text[start:end]`, counted in code points, and the entity that it is linked to.

    A mention that is not linked has no `id`, and its `probability` is that of the span.
    """

    start: int
    end: int
    id: str | None = None
    title: str | None = None
    types: tuple[str, ...] = ()
    probability: float = 1.0
    # Other columns of the entity's row, as pairs of a name and a value.
    fields: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    catalog: str = ""  # the name of the entity's catalog, where there are several
