"""How one request will run, or one instance that has a language or an adapter of its own."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

from seqserve.contract.generation import GenerateJob
from seqserve.contract.parameters import Decoding, Handling
from seqserve.front.answer_rules import AnswerPlanner, AnswerRules, Given
from seqserve.front.calibration import Calibration
from seqserve.front.dialect import Dialect
from seqserve.request.errors import invalid
from seqserve.text.gate import Gate, ModelInput
from seqserve.text.languages import Languages, parse
from seqserve.text.prompt import Prompt


@dataclass(frozen=True)
class Plan:
    dialect: Dialect
    languages: Languages
    adapters: Collection[str]
    answer_planner: AnswerPlanner
    gate: Gate
    answers: AnswerRules
    handling: Handling
    calibration: Calibration | None

    def for_instance(self, own: dict[str, Any]) -> Self:
        """Raises RequestError, which names an instance's key."""
        handling = replace(self.handling, **own) if own else self.handling
        self.check(handling)
        if handling.entities_only:
            return self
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

    def choices(self) -> Given | None:
        """Slow, the first time. Raises RequestError."""
        if not self.handling.choices:
            return None
        return self.answer_planner.choices(
            tuple(self.handling.choices), self.handling.special_tokens
        )

    def jobs(self, model_input: ModelInput, given: Given | None) -> list[GenerateJob]:
        """The jobs that one piece becomes. `finish.prediction` joins their results."""
        framing, prefix, passes = self.gate.framing, self.answers.prefix, self.answers.passes
        first = self.answer_planner.first if framing.first is None else framing.first
        opening = () if first is None else (first,)
        base = GenerateJob(
            model_input.ids,
            passes[0],
            start=framing.start,
            first=framing.first,
            adapter=self.handling.adapter,
        )
        if given:
            outputs = sum(one.num_return_sequences for one in passes)
            decoding = Decoding(num_return_sequences=outputs, top_n_tokens=passes[0].top_n_tokens)
            return [replace(base, decoding=decoding, prefix=opening, answers=given.ids)]
        return [
            replace(
                base,
                decoding=one,
                drawn_seed=secrets.randbits(63) if one.do_sample else None,
                prefix=prefix and opening + prefix,
                constraint=self.answers.constraint,
            )
            for one in passes
        ]

    def _languages(self, handling: Handling) -> tuple[str | None, str | None]:
        source = handling.source_language
        if source and handling.split != "off" and not self.languages.has_effect and parse(source):
            source = None  # it is for the sentence splitter
        return source, handling.target_language
