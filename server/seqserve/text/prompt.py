"""How a caller's fields become a model input, and a model's output an answer."""

import re
from dataclasses import dataclass, field
from typing import Protocol

from seqserve.contract.mention import Mention
from seqserve.request.schema import FIELD_NAMES
from seqserve.text.entity_markup import EntityMarkup
from seqserve.text.input_parts import ADDED, ENTITIES, InputPart
from seqserve.text.languages import SIDES

Fields = dict[str, str]  # `text`, or `context` and `question`; and the prompt's placeholders

_PLACEHOLDER = re.compile(r"\{(\w+(?:[ -]\w+)*)\}")


def placeholders(template: str) -> tuple[str, ...]:
    """Those that an instance's `fields` fill."""
    taken = (*FIELD_NAMES, *SIDES, ADDED, ENTITIES)
    return tuple(
        name for name in dict.fromkeys(_PLACEHOLDER.findall(template)) if name not in taken
    )


class TextRules(Protocol):
    @property
    def writes_entities(self) -> bool: ...

    @property
    def rewrites_answers(self) -> bool:
        """If so, no part of an answer is known until all of it is."""

    def utterance(self, fields: Fields) -> str | None:
        """The field that the annotator reads."""

    def segments(self, fields: Fields, mentions: list[Mention]) -> list[InputPart]: ...

    def answer(self, decoded: str) -> str: ...


@dataclass(frozen=True)
class Prompt:
    template: str
    markup: EntityMarkup
    values: dict[str, str] = field(default_factory=dict)  # of its other placeholders
    rewrites_answers = False

    @property
    def writes_entities(self) -> bool:
        return self.markup.style != "off"

    def utterance(self, fields: Fields) -> str | None:
        return next((n for n in ("text", "question", "context") if fields.get(n, "").strip()), None)

    def segments(self, fields: Fields, mentions: list[Mention]) -> list[InputPart]:
        before, _, after = self.template.partition("{text}")
        utterance = self.utterance(fields)
        segments = self._filled(before, fields)
        opening = len(segments)
        for name in ("text", "context", "question"):
            if fields.get(name):
                if len(segments) > opening:
                    segments.append(InputPart(ADDED, " ", trusted=True, joins=True))
                segments += self.markup.write(
                    name, fields[name], mentions if name == utterance else []
                )
        return segments + self._filled(after, fields)

    def answer(self, decoded: str) -> str:
        return decoded

    def _filled(self, part: str, fields: Fields) -> list[InputPart]:
        first, *rest = _PLACEHOLDER.split(part)
        segments = [InputPart(ADDED, first, trusted=True)]
        for name, following in zip(rest[::2], rest[1::2], strict=True):
            if name in fields and name not in FIELD_NAMES:
                segments.append(InputPart(name, fields[name]))
            else:
                following = self.values.get(name, f"{{{name}}}") + following
            segments.append(InputPart(ADDED, following, trusted=True))
        return segments
