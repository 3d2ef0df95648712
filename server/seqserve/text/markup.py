"""Writes entities into the model's input."""

from dataclasses import dataclass

from seqserve.contract.mention import Mention
from seqserve.text.segments import ENTITIES, Segment


@dataclass(frozen=True)
class Markup:
    """
    append: `with chris pratt <e> chris pratt ( PER ) ; </e>`
    insert: `with <e> ( PER ) chris pratt </e>`
    """

    style: str = "off"
    start: str = "<e>"
    end: str = "</e>"

    def write(self, field: str, text: str, mentions: list[Mention]) -> list[Segment]:
        if self.style == "off" or not mentions:
            return [Segment(field, text)]
        if self.style == "append":
            listed = "".join(f" {text[m.start : m.end]}{_types(m)} ;" for m in mentions)
            return [
                Segment(field, text),
                Segment(ENTITIES, f" {self.start}", trusted=True),
                Segment(ENTITIES, listed),
                Segment(ENTITIES, f" {self.end}", trusted=True),
            ]
        segments = []
        position = 0
        for mention in mentions:
            if mention.start >= position:  # of overlapping mentions, only the first can be marked
                segments += [
                    Segment(field, text[position : mention.start]),
                    Segment(ENTITIES, self.start, trusted=True),
                    Segment(ENTITIES, f"{_types(mention)} "),
                    Segment(field, text[mention.start : mention.end]),
                    Segment(ENTITIES, f" {self.end}", trusted=True),
                ]
                position = mention.end
        return [*segments, Segment(field, text[position:])]


def _types(mention: Mention) -> str:
    return f" ( {' | '.join(mention.types)} )" if mention.types else ""
