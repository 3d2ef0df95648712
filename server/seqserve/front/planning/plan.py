"""How one request will run, and from that how each of its instances will."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import regex

from seqserve.contract.generation import GenerateJob
from seqserve.contract.parameters import CONSTRAINTS, TAG_LISTS, Decoding, Handling
from seqserve.front.planning.answer_rules import AnswerPlanner, AnswerRules, Given
from seqserve.front.planning.calibration import Calibration
from seqserve.front.planning.dialect import Dialect
from seqserve.front.planning.translator import Task, Translator
from seqserve.request.errors import invalid
from seqserve.text.detokenizer import stray_marks
from seqserve.text.gate import Gate, ModelInput
from seqserve.text.languages import ModelLanguages
from seqserve.text.prompt import Fields, Prompt
from seqserve.text.unreadable import Alphabet
from seqserve.translation.glossary import Glossary, Terms


@dataclass(frozen=True)
class Plan:
    dialect: Dialect
    languages: ModelLanguages
    translator: Translator
    alphabet: Alphabet
    adapters: Collection[str]
    answer_planner: AnswerPlanner
    calibration: Calibration | None
    gate: Gate
    answers: AnswerRules
    handling: Handling  # in an instance's plan, `split` is never auto and `protect` never None
    asked: Collection[str] = ()  # the parameters that the request itself has
    patterns: Sequence["regex.Pattern[str]"] = ()
    fits_minimum: bool = False  # its least length is the model's, and gives way to a short input
    longest_translation: int = 0  # in tokens, in place of a length that the model was saved with
    finds_stray_spaces: bool = False
    task: Task = Task()  # noqa: RUF009, as it is frozen
    is_auto: bool = False  # `split` was
    glossary: Glossary | Terms | None = None
    is_text_only: bool = False  # as in Request

    @property
    def has_stand_ins(self) -> bool:
        return bool(self.handling.protect or self.glossary or self.handling.text_format != "plain")

    def for_instance(self, own: dict[str, Any], fields: Fields, has_target: bool) -> Self:
        """`own` has its parameters. Raises RequestError, which names an instance's key."""
        handling = replace(self.handling, **own) if own else self.handling
        if handling.entities_only:
            self.check(handling)
            return self
        self._check_adapter(handling)
        text = fields.get("text")
        text = text or fields.get("context") or fields.get("question")
        task = self.translator.task(handling, text, self.is_text_only)
        is_one_text = sum(bool(fields.get(name)) for name in ("text", "context", "question")) == 1
        resolved = self._resolved(handling, task.translates and is_one_text, has_target)
        if resolved.split == "off" and not resolved.protect and handling.protect is False:
            task = replace(task, is_unproved=False)  # the caller wants the model as it is
        if not task.translates and resolved.split == "off" and not task.detected:
            self.languages.frame(handling.source_language, None)  # nothing else would read it
        plan = self.for_task(task, resolved)
        if not self._is_free(handling, task.translates and is_one_text, has_target):
            plan = replace(plan, glossary=None)
        stray = (
            stray_marks(" ".join(fields.values()), task.translates)
            if self.finds_stray_spaces
            else ""
        )
        is_piece = resolved.split != "off" or plan.has_stand_ins
        detokenizer = replace(
            self.answers.detokenizer,
            strips=is_piece,
            stray=stray,
            marks_unknown=bool(resolved.protect),
        )
        return replace(
            plan,
            answers=replace(self.answers, detokenizer=detokenizer),
            is_auto=handling.split == "auto",
        )

    def for_task(self, task: Task, handling: Handling) -> Self:
        framing, names = self.languages.frame(*task.carried), self.languages.names(*task.carried)
        rules = self.gate.rules
        rules = replace(rules, values=names) if names and isinstance(rules, Prompt) else rules
        gate = replace(self.gate, framing=framing, rules=rules, may_split=handling.split == "off")
        return replace(self, handling=handling, gate=gate, task=task)

    def check(self, handling: Handling) -> None:
        self.languages.frame(*self.translator.task(handling, None).carried)
        self._check_adapter(handling)

    def choices(self, owner: str) -> Given:
        """Slow, the first time. Raises RequestError."""
        texts = tuple(self.handling.choices or ())
        return self.answer_planner.choices(texts, self.handling.special_tokens, owner)

    def jobs(self, model_input: ModelInput, given: Given | None) -> list[GenerateJob]:
        """The jobs that one piece becomes. Their outputs, in order, are its candidates."""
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
                decoding=self.fitted(one, model_input),
                drawn_seed=secrets.randbits(63) if one.do_sample else None,
                prefix=prefix and opening + prefix,
                constraint=self.answers.constraint,
            )
            for one in passes
        ]

    def fitted(self, decoding: Decoding, model_input: ModelInput) -> Decoding:
        """A summary that must be over half as long as its input has to invent."""
        if self.fits_minimum and decoding.min_new_tokens > (half := len(model_input.ids) // 2):
            decoding = replace(decoding, min_new_tokens=half)
        if self.task.translates and decoding.max_new_tokens < self.longest_translation:
            decoding = replace(decoding, max_new_tokens=self.longest_translation)
        return decoding

    def _check_adapter(self, handling: Handling) -> None:
        if handling.adapter and handling.adapter not in self.adapters:
            known = ", ".join(self.adapters) or "none: see the adapters setting"
            raise invalid("adapter", f"is not one that is served. There are {known}")

    def _is_free(self, handling: Handling, translates: bool, has_target: bool) -> bool:
        """Whether it is a translation whose answer may be put together from parts."""
        is_fixed = any(getattr(handling, name) for name in (*CONSTRAINTS, "answer_prefix"))
        return translates and not (is_fixed or has_target or self.gate.keeps_end)

    def _for_markup(self, handling: Handling, is_free: bool) -> Handling:
        """A default that cannot apply gives way. A request's own is refused."""
        has_markup = handling.text_format != "plain"
        if handling.alignment and not self.dialect.warns:
            raise invalid("alignment", "cannot apply, since a genienlp model rewrites its input")
        for name, is_set in (("text_format", has_markup), ("glossary", self.glossary)):
            if is_set and name in self.asked and not is_free:
                raise invalid(
                    name,
                    "needs a translation of one text, with no constraint, prefix, truncate or "
                    "target. Set target_language",
                )
        if has_markup and is_free and handling.split == "chunks":
            raise invalid("text_format", "cannot go with split: chunks. Leave one of them out")
        for name in TAG_LISTS:
            if name in self.asked and getattr(handling, name) and not has_markup:
                raise invalid(name, "cannot apply to plain text. Set text_format")
        return handling if is_free or not has_markup else replace(handling, text_format="plain")

    def _resolved(self, handling: Handling, translates: bool, has_target: bool) -> Handling:
        """A translation is split and protected, unless one whole answer is needed."""
        if has_target and (handling.split not in ("auto", "off") or handling.protect):
            other = "protect" if handling.protect else "split"
            raise invalid("target", f"cannot go with {other}. Leave one of them out")
        is_free = self._is_free(handling, translates, has_target)
        handling = self._for_markup(handling, is_free)
        split = handling.split
        if split == "auto":
            split = "sentences" if is_free else "off"
        protect = handling.protect
        if protect is None:
            protect = is_free and not handling.special_tokens
        if "protect_patterns" in self.asked and handling.protect_patterns and not protect:
            raise invalid(
                "protect_patterns", "cannot apply, since nothing is protected. Set protect"
            )
        if "line_breaks" in self.asked and handling.line_breaks != "auto" and split != "sentences":
            raise invalid("line_breaks", "cannot apply unless split is sentences")
        return replace(handling, split=split, protect=protect)
