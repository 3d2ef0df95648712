"""The rules by which a caller's fields become a model's input, and its output becomes an answer.

`TextRules` is the interface. `Prompt` implements it for most models, by filling in the `prompt`
setting, and `genie/rules.py` implements it for genienlp's.
"""

import re
from dataclasses import dataclass, field
from typing import Protocol

from seqserve.contract.mention import Mention
from seqserve.request.schema import FIELD_NAMES
from seqserve.text.entity_markup import EntityMarkup
from seqserve.text.input_parts import ADDED, ENTITIES, InputPart
from seqserve.text.languages import LANGUAGE_FIELDS

# An instance's texts by name: `text`, or `context` and `question`, and the prompt's placeholders.
Fields = dict[str, str]

_PLACEHOLDER = re.compile(r"\{(\w+(?:[ -]\w+)*)\}")
_RESERVED_NAMES = (*FIELD_NAMES, *LANGUAGE_FIELDS, ADDED, ENTITIES)


def placeholders(template: str) -> tuple[str, ...]:
    """Return the names of the template's placeholders that an instance's `fields` can fill."""
    names = dict.fromkeys(_PLACEHOLDER.findall(template))
    return tuple(name for name in names if name not in _RESERVED_NAMES)


class TextRules(Protocol):
    """What a model's training expects of the text that goes in and comes out."""

    @property
    def writes_entities(self) -> bool:
        """Whether mentions change the input, so that the gate must wait for the annotator."""

    @property
    def rewrites_answers(self) -> bool:
        """Whether `answer` changes the text. If so, a stream can send nothing until the end."""

    def utterance(self, fields: Fields) -> str | None:
        """Return the name of the field that the annotator reads, if there is one."""

    def input_parts(self, fields: Fields, mentions: list[Mention]) -> list[InputPart]:
        """Return the parts of the model's input. `mentions` are those of the utterance."""

    def answer(self, decoded: str) -> str:
        """Return the answer for the text that the model wrote."""


@dataclass(frozen=True)
class Prompt:
    """The text rules that put an instance into a template, such as `summarize: {text}`."""

    template: str
    markup: EntityMarkup
    # For the placeholders that the server fills, such as {target_language}.
    values: dict[str, str] = field(default_factory=dict)
    rewrites_answers = False

    @property
    def writes_entities(self) -> bool:
        return self.markup.style != "off"

    def utterance(self, fields: Fields) -> str | None:
        """Return the first of text, question and context that is not blank."""
        for name in ("text", "question", "context"):
            if fields.get(name, "").strip():
                return name
        return None

    def input_parts(self, fields: Fields, mentions: list[Mention]) -> list[InputPart]:
        """Fill in the template. `{text}` takes the text, or the context and then the question."""
        utterance = self.utterance(fields)
        body: list[InputPart] = []
        for name in ("text", "context", "question"):
            if not fields.get(name):
                continue
            if body:
                body.append(InputPart(ADDED, " ", trusted=True, is_separator=True))
            body += self.markup.write(name, fields[name], mentions if name == utterance else [])
        before, _, after = self.template.partition("{text}")
        return self._fill(before, fields) + body + self._fill(after, fields)

    def answer(self, decoded: str) -> str:
        return decoded

    def _fill(self, template: str, fields: Fields) -> list[InputPart]:
        """Fill in a stretch of the template. A placeholder with no value stays as it is written."""
        pieces = _PLACEHOLDER.split(template)  # literal, name, literal, name, ..., literal
        parts = [InputPart(ADDED, pieces[0], trusted=True)]
        for name, literal in zip(pieces[1::2], pieces[2::2], strict=True):
            if name in fields and name not in FIELD_NAMES:
                parts.append(InputPart(name, fields[name]))
                parts.append(InputPart(ADDED, literal, trusted=True))
            else:
                value = self.values.get(name, "{" + name + "}")
                parts.append(InputPart(ADDED, value + literal, trusted=True))
        return parts
