"""Writes entities into the model's input."""

from dataclasses import dataclass

from seqserve.contract.mention import Mention
from seqserve.text.input_parts import ENTITIES, InputPart


@dataclass(frozen=True)
class EntityMarkup:
    """
    append: `with chris pratt <e> chris pratt ( PER ) ; </e>`
    insert: `with <e> ( PER ) chris pratt </e>`
    """

    style: str = "off"
    start: str = "<e>"
    end: str = "</e>"

    def write(self, field: str, text: str, mentions: list[Mention]) -> list[InputPart]:
        if self.style == "off" or not mentions:
            return [InputPart(field, text)]
        if self.style == "append":
            listed = "".join(f" {text[m.start : m.end]}{_types(m)} ;" for m in mentions)
            return [
                InputPart(field, text),
                InputPart(ENTITIES, f" {self.start}", trusted=True),
                InputPart(ENTITIES, listed),
                InputPart(ENTITIES, f" {self.end}", trusted=True),
            ]
        segments = []
        position = 0
        for mention in mentions:
            if mention.start >= position:  # of overlapping mentions, only the first can be marked
                segments += [
                    InputPart(field, text[position : mention.start]),
                    InputPart(ENTITIES, self.start, trusted=True),
                    InputPart(ENTITIES, f"{_types(mention)} "),
                    InputPart(field, text[mention.start : mention.end]),
                    InputPart(ENTITIES, f" {self.end}", trusted=True),
                ]
                position = mention.end
        return [*segments, InputPart(field, text[position:])]


def _types(mention: Mention) -> str:
    return f" ( {' | '.join(mention.types)} )" if mention.types else ""
