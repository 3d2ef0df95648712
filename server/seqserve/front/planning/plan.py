"""A plan says how one request will run on one model. Each instance then gets its own variant."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self

from seqserve.contract.generation import GenerateJob
from seqserve.contract.parameters import (
    CONSTRAINTS,
    AnswerOptions,
    Decoding,
    RequestOptions,
    TranslationOptions,
)
from seqserve.front.planning.answer_rules import AnswerPlanner, AnswerRules, ForcedAnswers
from seqserve.front.planning.calibration import Calibration
from seqserve.front.planning.dialect import Dialect
from seqserve.port.port import TextStyle
from seqserve.redaction.policy import RedactionPolicy
from seqserve.request.errors import invalid
from seqserve.text.detokenizer import stray_marks
from seqserve.text.gate import Gate, ModelInput
from seqserve.text.model_languages import ModelLanguages
from seqserve.text.prompt import Fields, Prompt
from seqserve.text.unreadable import Alphabet


@dataclass(frozen=True, kw_only=True)
class Corrections:
    """Where a model's own defaults would spoil an answer, and the caller has not chosen them."""

    # A summary that must be over half as long as its input has to invent, so it may be shorter.
    caps_min_length: bool = False
    # A translation may have this many tokens, whatever length the model was saved with.
    translation_tokens: int = 0
    removes_stray_spaces: bool = False  # before punctuation, where the input has none


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A request's parameters, joined with the model's defaults and checked against its limits."""

    options: RequestOptions
    answer_options: AnswerOptions
    translation_options: TranslationOptions  # for the wrapper. The pipeline does not read them.
    redaction: RedactionPolicy | None
    gate: Gate
    answers: AnswerRules
    corrections: Corrections
    dialect: Dialect
    style: TextStyle = TextStyle()  # noqa: RUF009, as it is frozen

    # These are the model's, and the same in every plan.
    languages: ModelLanguages
    alphabet: Alphabet
    adapters: Collection[str]
    answer_planner: AnswerPlanner
    calibration: Calibration | None

    @property
    def parameters(self) -> dict[str, Any]:
        """The value of every option, by its name."""
        return vars(self.options) | vars(self.answer_options) | vars(self.translation_options)

    @property
    def needs_whole_answers(self) -> bool:
        """True if an answer must be one output of the model's, for the whole of its input."""
        names = (*CONSTRAINTS, "answer_prefix")
        return self.gate.keeps_end or any(getattr(self.answer_options, name) for name in names)

    def with_adapter(self, adapter: str | None) -> Self:
        """Return the plan for this adapter. Raises RequestError if it is not served."""
        if adapter and adapter not in self.adapters:
            names = ", ".join(self.adapters) or "none: see the adapters setting"
            raise invalid("adapter", f"is not one that is served. There are {names}")
        if adapter == self.options.adapter:
            return self
        return replace(self, options=replace(self.options, adapter=adapter))

    def for_instance(self, fields: Fields, style: TextStyle) -> Self:
        """Return one instance's plan. Raises RequestError if the model lacks its languages."""
        source, target = style.source_language, style.target_language
        framing, rules = self.languages.frame(source, target), self.gate.rules
        if (names := self.languages.prompt_values(source, target)) and isinstance(rules, Prompt):
            rules = replace(rules, values=names)
        gate = replace(self.gate, framing=framing, rules=rules, may_split=not style.is_split)
        stray = ""
        if self.corrections.removes_stray_spaces:
            stray = stray_marks(" ".join(fields.values()), style.is_translation)
        detokenizer = replace(
            self.answers.detokenizer,
            strips=style.strips_answers,
            stray=stray,
            marks_unknown=style.marks_unknown,
        )
        answers = replace(self.answers, detokenizer=detokenizer)
        return replace(self, gate=gate, answers=answers, style=style)

    def tokenize_choices(self, owner: str) -> ForcedAnswers:
        """Return the request's `choices` as tokens, which is slow once. Raises RequestError."""
        texts = tuple(self.answer_options.choices or ())
        return self.answer_planner.choices(texts, self.options.special_tokens, owner)

    def jobs(
        self,
        model_input: ModelInput,
        forced: ForcedAnswers | None = None,
        heads: list[int] | None = None,
    ) -> list[GenerateJob]:
        """Return the jobs that one segment becomes. Their outputs, in order, are its candidates."""
        passes, prefix, framing = self.answers.passes, self.answers.prefix, self.gate.framing
        first_token = framing.first_token
        if first_token is None:
            first_token = self.answer_planner.first_token
        opening = () if first_token is None else (first_token,)
        if forced:
            outputs = sum(decoding.num_return_sequences for decoding in passes)
            decoding = Decoding(num_return_sequences=outputs, top_n_tokens=passes[0].top_n_tokens)
            job = self.job(
                model_input, decoding, prefix=opening, answers=forced.ids, attention_heads=heads
            )
            return [job]
        return [
            self.job(
                model_input,
                self.corrected(decoding, model_input),
                drawn_seed=secrets.randbits(63) if decoding.do_sample else None,
                prefix=opening + prefix if prefix else (),
                constraint=self.answers.constraint,
                attention_heads=heads,
            )
            for decoding in passes
        ]

    def job(self, model_input: ModelInput, decoding: Decoding, **fields: Any) -> GenerateJob:
        """Return a job with this plan's languages and adapter, and with these other fields."""
        framing = self.gate.framing
        return GenerateJob(
            model_input.ids,
            decoding,
            start_token=framing.start_token,
            first_token=framing.first_token,
            adapter=self.options.adapter,
            **fields,
        )

    def corrected(self, decoding: Decoding, model_input: ModelInput) -> Decoding:
        """Return the decoding with its lengths fitted to this input, as `Corrections` allows."""
        half_the_input, corrections = len(model_input.ids) // 2, self.corrections
        if corrections.caps_min_length and decoding.min_new_tokens > half_the_input:
            decoding = replace(decoding, min_new_tokens=half_the_input)
        if self.style.is_translation and decoding.max_new_tokens < corrections.translation_tokens:
            decoding = replace(decoding, max_new_tokens=corrections.translation_tokens)
        return decoding
