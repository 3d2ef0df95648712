"""Plan: from a request to the way that it will run, by the model's tokenizer and limits."""

import logging
import math
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import regex

from seqserve.contract.errors import StartError
from seqserve.contract.generation import ModelFacts
from seqserve.contract.parameters import CONSTRAINTS, FIELDS, Handling, fields_of
from seqserve.front.planning.answer_rules import AnswerPlanner
from seqserve.front.planning.calibration import Calibration
from seqserve.front.planning.dialect import choose_dialect
from seqserve.front.planning.glossaries import Glossaries
from seqserve.front.planning.plan import Plan
from seqserve.front.planning.translator import Translator
from seqserve.request.errors import RequestError, invalid
from seqserve.request.options import parameter_names
from seqserve.request.parameters import DecodingLimits
from seqserve.request.schema import Request
from seqserve.settings import Settings
from seqserve.text.entity_markup import EntityMarkup
from seqserve.text.gate import Gate
from seqserve.text.languages import SIDES, ModelLanguages
from seqserve.text.prompt import Fields, Prompt, placeholders
from seqserve.text.tokenizer import load_tokenizer
from seqserve.text.unreadable import Alphabet

log = logging.getLogger(__name__)

DEFAULT_OUTPUT_TOKENS = 512
PATTERN_CHARS = 500
_WITHOUT_GENERATING = ("entities_only", "linked_only", "details", "on_error", "request_timeout")
_LOCALES = dict(zip(("src_locale", "tgt_locale"), SIDES, strict=True))


class Planner:
    def __init__(
        self, settings: Settings, facts: ModelFacts, calibration: Calibration | None = None
    ) -> None:
        self._settings = settings
        self._calibration = calibration
        self.placeholders = placeholders(settings.prompt)
        self._not_warned_of = set(self.placeholders)
        cleans = facts.tokenizer["cleans"] and not settings.genie  # genienlp never does
        self._handling: dict[str, Any] = {"clean_up_tokenization_spaces": cleans}
        self._handling |= fields_of(Handling, vars(settings))
        if not settings.generates:
            self._handling["entities_only"] = True
        self.defaults = settings.parameter_defaults
        markup = EntityMarkup(settings.entity_markup, settings.entity_start, settings.entity_end)
        self.tokenizer = load_tokenizer(facts.tokenizer, (markup.start, markup.end))
        most_in = _within(settings.max_input_tokens, facts.encoder_positions, "max_input_tokens")
        most_out = _within(settings.max_output_tokens, facts.decoder_positions, "max_output_tokens")
        self._gate = Gate(
            self.tokenizer,
            most_in or facts.input_tokens,
            facts.vocabulary,
            Prompt(settings.prompt, markup),
        )
        self._limits = DecodingLimits(
            most_out
            or min(DEFAULT_OUTPUT_TOKENS, facts.decoder_positions or DEFAULT_OUTPUT_TOKENS),
            settings.max_beams,
            settings.max_return_sequences,
        )
        self.dialect, self._raw_dialect = (
            choose_dialect(settings, facts, self._gate, self._limits, is_raw)
            for is_raw in (False, True)
        )
        self._has_own_length = "max_new_tokens" in facts.defaults
        self._alphabet = Alphabet(self.tokenizer)
        framing = self.tokenizer.before + self.tokenizer.after
        self.languages = ModelLanguages(facts.tokenizer["languages"], framing, settings.prompt)
        self.translator = Translator(settings, facts, self.languages)
        self._glossaries = Glossaries(settings, self.translator.likely_pairs)
        most_out = self._limits.max_output_tokens
        self.answers = AnswerPlanner(self.tokenizer, self.languages, facts, most_out)
        self._unused = {"task", *_LOCALES}.difference(self.dialect.reads)
        self._maps_locales = self.languages.has_effect and "tgt_locale" in self._unused
        if self._maps_locales:
            self._unused -= _LOCALES.keys()
        task = settings.genie_task if "genie_task" in settings.model_fields_set else None
        self._warn_of_unused(Request([], task=task, options=settings.genie_options or {}))
        if settings.generates:
            if markup.style != "off":
                self._check_markers()
            self._check_prompt()

    def limits(self) -> dict[str, Any]:
        return {"max_input_tokens": self._gate.limit} | vars(self._limits)

    def handling(self, request: Request) -> Handling:
        asked = fields_of(Handling, request.parameters)
        if self._maps_locales:
            options = (self._settings.genie_options or {}) | request.options
            asked = {side: options[n] for n, side in _LOCALES.items() if options.get(n)} | asked
        if not asked.keys().isdisjoint(CONSTRAINTS):  # it takes the place of the setting's
            asked = dict.fromkeys((*CONSTRAINTS, "stop")) | asked
        if "choices" in request.parameters or asked.get("split") in ("sentences", "chunks"):
            asked = {"answer_prefix": None} | asked
        return Handling(**self._handling | asked)

    def plan(self, request: Request) -> Plan:
        self._warn_of_unused(request)
        handling = self.handling(request)
        if handling.entities_only or not self._settings.generates:
            self._check_entities_only(request, handling)
        if request.parameters.get("linked_only") and self._settings.annotator == "none":
            raise invalid("parameters.linked_only", "cannot apply: this server has no annotator")
        _check_fallback(handling, request.parameters)
        gate = replace(
            self._gate,
            rules=self.dialect.rules(request),
            truncate=handling.overflow == "truncate",
            how_to_truncate=request.how_to_truncate or self._gate.how_to_truncate,
            special_tokens=handling.special_tokens,
        )
        if request.keep_last:
            limit = min(request.keep_last, gate.limit)
            gate = replace(gate, limit=limit, truncate=True, keeps_end=True)
        if handling.split in ("sentences", "chunks") and request.keep_last:
            raise invalid("parameters.truncate", "cannot go with split. Leave one of them out")
        asked, searched = request.parameters, request
        if handling.choices:  # they need no beams to give several
            searched = replace(
                request, parameters=asked | {"do_sample": True, "num_beams": 1, "temperature": 1}
            )
        elif banned := self.defaults.get("banned"):
            asked = {"banned": banned} | asked
        dialect = self._raw_dialect if handling.protect is False else self.dialect
        answers = self.answers.rules(asked, handling, dialect.passes(searched), gate.rules)
        mends = dialect.warns and handling.protect is not False
        given = {*asked, *self.defaults, *parameter_names(request.options)}
        has_length = self._has_own_length or not given.isdisjoint(("max_new_tokens", "max_length"))
        is_exact = answers.constraint or answers.prefix or asked.get("banned")
        has_cleaning = (
            self._settings.clean_up_tokenization_spaces is not None
            or "clean_up_tokenization_spaces" in asked
        )
        plan = Plan(
            *(dialect, self.languages, self.translator, self._alphabet, self._settings.adapters),
            *(self.answers, self._calibration, gate, answers, handling),
            asked={*request.parameters, *["glossary"] * bool(request.glossary)},
            glossary=request.glossary or self._glossaries.find(handling.glossary),
            is_text_only=request.is_text_only,
            patterns=_compiled(handling.protect_patterns or ()),
            fits_minimum=mends and given.isdisjoint(("min_new_tokens", "min_length")),
            longest_translation=self._limits.max_output_tokens if mends and not has_length else 0,
            finds_stray_spaces=mends and not is_exact and not has_cleaning,
        )
        plan.check(handling)
        return plan

    def warn_of_unfilled(self, fields: Fields) -> None:
        """Once for each."""
        for name in sorted(self._not_warned_of - fields.keys()):
            self._not_warned_of.discard(name)
            log.warning(
                "An instance has no value for the prompt's {%s}, so it stays as typed.", name
            )

    def _check_entities_only(self, request: Request, handling: Handling) -> None:
        field = "parameters.entities_only"
        if not handling.entities_only:
            raise invalid(field, "cannot be false: this server has no generator")
        if self._settings.annotator == "none":
            raise invalid(field, "cannot apply: this server has no annotator")
        for name, value in request.parameters.items():
            if name not in _WITHOUT_GENERATING and value != FIELDS[name].default:
                raise invalid(f"parameters.{name}", "cannot apply, since nothing is generated")

    def _warn_of_unused(self, request: Request) -> None:
        """Once for each. They cannot be refused: Genie's client always sends a task."""
        named = request.options | {"task": request.task}
        for name in sorted(name for name in self._unused if named.get(name)):
            self._unused.remove(name)
            log.warning("This model has no use for %s, so it does nothing.", name)

    def _check_markers(self) -> None:
        for name in ("entity_start", "entity_end"):
            marker = getattr(self._settings, name)
            ids = self.tokenizer.encode(marker).ids
            if not ids or self.tokenizer.unknown in ids or max(ids) >= self._gate.vocabulary:
                raise StartError(
                    f"Bad setting: this model cannot spell {name}, {marker!r}. "
                    "Set entity_start and entity_end to markers that it can, such as [ and ]"
                )

    def _check_prompt(self) -> None:
        try:
            plan = self.plan(Request([]))
        except RequestError as error:
            raise StartError(f"Bad setting: {error.message}") from None
        if self.languages.is_framed and not plan.handling.target_language:
            log.warning("A request with no target_language gets whichever the model picks.")
        try:
            plan.gate.admit(0, {"text": "a"}, [])
        except RequestError as error:
            raise StartError(
                "Bad setting: with this prompt and max_input_tokens, even a one-letter text is "
                f"refused. {error.message}"
            ) from None


def _check_fallback(handling: Handling, asked: dict[str, Any]) -> None:
    for name, other in (("min_confidence", "fallback"), ("fallback", "min_confidence")):
        if name in asked and (getattr(handling, other) is None or not handling.choices):
            raise invalid(f"parameters.{name}", f"needs choices and {other}")


def _compiled(patterns: Iterable[str]) -> list["regex.Pattern[str]"]:
    found = []
    for number, pattern in enumerate(patterns):
        field = f"parameters.protect_patterns.{number}"
        # The library unrolls a counted repeat, so nested ones could take gigabytes.
        counts = (int(count) for count in re.findall(r"\{\s*(\d+)", pattern[:PATTERN_CHARS]))
        if len(pattern) > PATTERN_CHARS or math.prod(max(1, count) for count in counts) > 10_000:
            raise invalid(field, f"is over {PATTERN_CHARS} characters, or repeats over 10000 times")
        try:
            found.append(regex.compile(pattern, cache_pattern=False))
        except (regex.error, RecursionError, OverflowError) as error:
            raise invalid(field, f"is not a regular expression: {error}") from None
    return found


def _within(asked: int | None, positions: int | None, name: str) -> int | None:
    if asked and positions and asked > positions:
        raise StartError(f"Bad setting: {name} is {asked}, and the model has {positions} positions")
    return asked
