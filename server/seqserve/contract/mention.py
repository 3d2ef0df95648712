"""What an annotator finds."""

from __future__ import annotations

from dataclasses import dataclass, field

from seqserve.contract.wire import wire


@wire
@dataclass(frozen=True)
class Mention:
    """An entity at `text[start:end]`, counted in code points. `id` is None until it is linked."""

    start: int
    end: int
    id: str | None = None
    title: str | None = None
    types: tuple[str, ...] = ()
    probability: float = 1.0
    fields: tuple[tuple[str, str], ...] = field(default=(), compare=False)  # of the entity's row
    catalog: str = ""  # its name, where there are several
