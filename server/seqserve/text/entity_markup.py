"""Writes the entities that an annotator found into the model's input."""

from dataclasses import dataclass

from seqserve.contract.mention import Mention
from seqserve.text.input_parts import ENTITIES, InputPart


@dataclass(frozen=True)
class EntityMarkup:
    """A style of entity markup, and the two markers that it uses.

    off:    `with chris pratt`
    append: `with chris pratt <e> chris pratt ( PER ) ; </e>`
    insert: `with <e> ( PER ) chris pratt </e>`
    """

    style: str = "off"
    start: str = "<e>"
    end: str = "</e>"

    def write(self, field: str, text: str, mentions: list[Mention]) -> list[InputPart]:
        """Return one field's text, with its mentions marked up, as parts of the input."""
        if self.style == "off" or not mentions:
            return [InputPart(field, text)]
        if self.style == "append":
            return self._append(field, text, mentions)
        return self._insert(field, text, mentions)

    def _append(self, field: str, text: str, mentions: list[Mention]) -> list[InputPart]:
        entries = "".join(
            f" {text[mention.start : mention.end]}{_format_types(mention)} ;"
            for mention in mentions
        )
        return [
            InputPart(field, text),
            InputPart(ENTITIES, f" {self.start}", trusted=True),
            InputPart(ENTITIES, entries),
            InputPart(ENTITIES, f" {self.end}", trusted=True),
        ]

    def _insert(self, field: str, text: str, mentions: list[Mention]) -> list[InputPart]:
        parts = []
        position = 0
        for mention in mentions:
            if mention.start < position:  # of overlapping mentions, only the first can be marked
                continue
            parts += [
                InputPart(field, text[position : mention.start]),
                InputPart(ENTITIES, self.start, trusted=True),
                InputPart(ENTITIES, f"{_format_types(mention)} "),
                InputPart(field, text[mention.start : mention.end]),
                InputPart(ENTITIES, f" {self.end}", trusted=True),
            ]
            position = mention.end
        parts.append(InputPart(field, text[position:]))
        return parts


def _format_types(mention: Mention) -> str:
    return f" ( {' | '.join(mention.types)} )" if mention.types else ""
