"""How one request will run, or one instance that has a language or an adapter of its own."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

from seqserve.contract.generation import GenerateJob
from seqserve.contract.parameters import Decoding, Handling
from seqserve.front.dialect import Dialect
from seqserve.request.errors import invalid
from seqserve.text.gate import Gate, ModelInput
from seqserve.text.languages import Languages, parse
from seqserve.text.prompt import Prompt
from seqserve.text.spelling import Spelling


@dataclass(frozen=True)
class Plan:
    dialect: Dialect
    languages: Languages
    adapters: Collection[str]
    gate: Gate
    spelling: Spelling
    passes: list[Decoding]
    handling: Handling
    prefix: tuple[int, ...] = ()
    first: int | None = None  # what the model's answers open with, unless a language does

    def for_instance(self, own: dict[str, Any]) -> Self:
        """Raises RequestError, which names an instance's key."""
        handling = replace(self.handling, **own) if own else self.handling
        self.check(handling)
        source, target = self._languages(handling)
        framing, names = self.languages.frame(source, target), self.languages.names(source, target)
        rules = self.gate.rules
        rules = replace(rules, values=names) if names and isinstance(rules, Prompt) else rules
        return replace(
            self, handling=handling, gate=replace(self.gate, framing=framing, rules=rules)
        )

    def check(self, handling: Handling) -> None:
        self.languages.frame(*self._languages(handling))
        if handling.adapter and handling.adapter not in self.adapters:
            known = ", ".join(self.adapters) or "none: see the adapters setting"
            raise invalid("adapter", f"is not one that is served. There are {known}")

    def jobs(self, model_input: ModelInput) -> list[GenerateJob]:
        """The jobs that one piece becomes. `finish.prediction` joins their results."""
        framing = self.gate.framing
        first = self.first if framing.first is None else framing.first
        prefix = (first, *self.prefix) if self.prefix and first is not None else self.prefix
        return [
            GenerateJob(
                model_input.ids,
                one,
                secrets.randbits(63) if one.do_sample else None,
                start=framing.start,
                first=framing.first,
                prefix=prefix,
                adapter=self.handling.adapter,
            )
            for one in self.passes
        ]

    def _languages(self, handling: Handling) -> tuple[str | None, str | None]:
        source = handling.source_language
        if source and handling.split != "off" and not self.languages.has_effect and parse(source):
            source = None  # it is for the sentence splitter
        return source, handling.target_language
