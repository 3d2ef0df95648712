"""How a caller's fields become a model input, and a model's output an answer."""

import re
from dataclasses import dataclass, field
from typing import Protocol

from seqserve.contract.mention import Mention
from seqserve.text.markup import Markup
from seqserve.text.segments import ADDED, Segment

Fields = dict[str, str]  # `text`, or `context` and `question`


class TextRules(Protocol):
    @property
    def writes_entities(self) -> bool: ...

    @property
    def rewrites_answers(self) -> bool:
        """If so, no part of an answer is known until all of it is."""

    def utterance(self, fields: Fields) -> str | None:
        """The field that the annotator reads."""

    def segments(self, fields: Fields, mentions: list[Mention]) -> list[Segment]: ...

    def answer(self, decoded: str) -> str: ...


@dataclass(frozen=True)
class Prompt:
    template: str
    markup: Markup
    values: dict[str, str] = field(default_factory=dict)  # of its other placeholders
    rewrites_answers = False

    @property
    def writes_entities(self) -> bool:
        return self.markup.style != "off"

    def utterance(self, fields: Fields) -> str | None:
        return next((n for n in ("text", "question", "context") if fields.get(n, "").strip()), None)

    def segments(self, fields: Fields, mentions: list[Mention]) -> list[Segment]:
        before, _, after = map(self._filled, self.template.partition("{text}"))
        utterance = self.utterance(fields)
        segments = [Segment(ADDED, before, trusted=True)]
        for name in ("text", "context", "question"):
            if fields.get(name):
                if len(segments) > 1:
                    segments.append(Segment(ADDED, " ", trusted=True, joins=True))
                segments += self.markup.write(
                    name, fields[name], mentions if name == utterance else []
                )
        return [*segments, Segment(ADDED, after, trusted=True)]

    def answer(self, decoded: str) -> str:
        return decoded

    def _filled(self, part: str) -> str:
        return re.sub(r"\{(\w+)\}", lambda found: self.values.get(found[1], found[0]), part)
