"""Makes a request's plan: its parameters meet the model's defaults, tokenizer and limits."""

import logging
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from seqserve.contract.errors import StartError
from seqserve.contract.generation import ModelFacts
from seqserve.contract.parameters import (
    CONSTRAINTS,
    FIELDS,
    WITHOUT_GENERATING,
    AnswerOptions,
    Decoding,
    RedactionOptions,
    RequestOptions,
    TranslationOptions,
    fields_of,
)
from seqserve.front.planning.answer_rules import AnswerPlanner, AnswerRules
from seqserve.front.planning.calibration import Calibration
from seqserve.front.planning.dialect import Dialect, choose_dialect
from seqserve.front.planning.plan import Corrections, Plan
from seqserve.port.port import TextStyle
from seqserve.redaction.policy import RedactionPolicy, resolve_policy
from seqserve.request.errors import RequestError, invalid
from seqserve.request.options import parameters_set_by
from seqserve.request.parameters import DecodingLimits
from seqserve.request.schema import Request
from seqserve.settings import Settings
from seqserve.text.entity_markup import EntityMarkup
from seqserve.text.gate import Gate
from seqserve.text.languages import LANGUAGE_FIELDS
from seqserve.text.model_languages import ModelLanguages
from seqserve.text.prompt import Fields, Prompt, placeholders
from seqserve.text.tokenizer import load_tokenizer
from seqserve.text.unreadable import Alphabet

log = logging.getLogger(__name__)

DEFAULT_OUTPUT_TOKENS = 512
# genienlp's options for languages, and the parameters that they mean to any other model.
_LOCALES = dict(zip(("src_locale", "tgt_locale"), LANGUAGE_FIELDS, strict=True))
_SPLITTING = ("sentences", "chunks", "merge")
# Choices are scored, so asking for several needs no beams. Sampling has the same freedom.
_AS_IF_SAMPLED = {"do_sample": True, "num_beams": 1, "temperature": 1}


class Planner:
    """Plans the requests of one loaded model."""

    def __init__(
        self,
        settings: Settings,
        facts: ModelFacts,
        calibration: Calibration | None = None,
        tagger_types: Collection[str] = (),
    ) -> None:
        """Raises StartError if the settings do not fit the model."""
        self._tagger_types = tagger_types
        self._settings, self._calibration = settings, calibration
        self._has_own_length = "max_new_tokens" in facts.defaults
        self._default_options = _default_options(settings, facts)
        self._parameter_defaults = settings.parameter_defaults

        markup = EntityMarkup(settings.entity_markup, settings.entity_start, settings.entity_end)
        self.tokenizer = load_tokenizer(facts.tokenizer, (markup.start, markup.end))
        max_input_tokens, self._limits = _limits(settings, facts)
        prompt = Prompt(settings.prompt, markup)
        self._gate = Gate(self.tokenizer, max_input_tokens, facts.vocabulary, prompt)
        self._alphabet = Alphabet(self.tokenizer)
        framing_tokens = self.tokenizer.start_ids + self.tokenizer.end_ids
        self.languages = ModelLanguages(
            facts.tokenizer["languages"], framing_tokens, settings.prompt
        )
        self._answer_planner = AnswerPlanner(
            self.tokenizer, self.languages, facts, self._limits.max_output_tokens
        )
        self._dialect = choose_dialect(settings, facts, self._gate, self._limits, is_raw=False)
        self._raw_dialect = choose_dialect(settings, facts, self._gate, self._limits, is_raw=True)

        self.placeholders = placeholders(settings.prompt)
        # Each of these is logged the first time that it is missing, or is sent in vain.
        self._placeholders_to_warn_of = set(self.placeholders)
        self._options_to_warn_of = {"task", *_LOCALES}.difference(self._dialect.used_options)
        self._maps_locales = self.languages.has_effect and "tgt_locale" in self._options_to_warn_of
        if self._maps_locales:
            self._options_to_warn_of -= _LOCALES.keys()
        task = settings.genie_task if "genie_task" in settings.model_fields_set else None
        self._warn_of_unused(Request([], task=task, options=settings.genie_options or {}))

        if settings.generates:
            if markup.style != "off":
                self._check_entity_markers()
            self._check_prompt()

    def limits(self) -> dict[str, Any]:
        """Return the limits on tokens, beams and outputs, by the names of their settings."""
        return {"max_input_tokens": self._gate.limit} | vars(self._limits)

    def plan(self, request: Request) -> Plan:
        """Return the plan for a request. Raises RequestError if its parameters cannot apply."""
        self._warn_of_unused(request)
        values = self._option_values(request)
        options = RequestOptions(**fields_of(RequestOptions, values))
        answer_options = AnswerOptions(**fields_of(AnswerOptions, values))
        translation_options = TranslationOptions(**fields_of(TranslationOptions, values))
        redaction = self._redaction_policy(request, values)
        self._check_stages(request, options, redacts=redaction is not None)
        _check_fallback(answer_options, request.parameters)
        if translation_options.split in _SPLITTING and request.keep_last:
            raise invalid("parameters.truncate", "cannot go with split. Leave one of them out")

        gate = self._gate_for(request, options)
        # With `protect: false`, the caller wants the model's answer exactly as it would give it.
        is_raw = translation_options.protect is False
        dialect = self._raw_dialect if is_raw else self._dialect
        parameters, decoded_as = request.parameters, request
        if answer_options.choices:
            decoded_as = replace(request, parameters=parameters | _AS_IF_SAMPLED)
        elif banned := self._parameter_defaults.get("banned"):
            parameters = {"banned": banned} | parameters
        answers = self._answer_planner.rules(
            parameters,
            answer_options,
            dialect.passes(decoded_as),
            gate.rules,
            special_tokens=options.special_tokens,
            assembling_parameter=_assembling_parameter(translation_options),
        )
        plan = Plan(
            options=options,
            answer_options=answer_options,
            translation_options=translation_options,
            redaction=redaction,
            gate=gate,
            answers=answers,
            corrections=self._corrections(request, parameters, answers, dialect, is_raw),
            dialect=dialect,
            languages=self.languages,
            alphabet=self._alphabet,
            adapters=self._settings.adapters,
            answer_planner=self._answer_planner,
            calibration=self._calibration,
        )
        return plan.with_adapter(options.adapter)

    def probe_plan(self, style: TextStyle, adapter: str | None, max_tokens: int) -> Plan:
        """Return a plan that decodes greedily and freely, whatever the model's defaults are."""
        plan = self.plan(Request([]))
        decoding = Decoding(max_new_tokens=min(max_tokens, self._limits.max_output_tokens))
        answers = replace(plan.answers, passes=[decoding], prefix=(), constraint=None)
        plan = replace(plan, answers=answers, gate=replace(plan.gate, truncate=True))
        return plan.with_adapter(adapter).for_instance({}, style)

    def warn_of_unfilled(self, fields: Fields) -> None:
        """Log each placeholder of the prompt, the first time that an instance leaves it empty."""
        for name in sorted(self._placeholders_to_warn_of - fields.keys()):
            self._placeholders_to_warn_of.discard(name)
            log.warning(
                "An instance has no value for the prompt's {%s}, so it stays as typed.", name
            )

    def _option_values(self, request: Request) -> dict[str, Any]:
        """Return the settings' defaults with the request's own parameters over them."""
        values = dict(self._default_options)
        parameters = {
            name: value for name, value in request.parameters.items() if value is not None
        }
        if self._maps_locales:
            genie_options = (self._settings.genie_options or {}) | request.options
            for locale, parameter in _LOCALES.items():
                if genie_options.get(locale):
                    values[parameter] = genie_options[locale]
        # A default gives way to a parameter of the request's that it could not go with.
        if not parameters.keys().isdisjoint(CONSTRAINTS):
            values |= dict.fromkeys((*CONSTRAINTS, "stop"))
        if "choices" in request.parameters or parameters.get("split") in _SPLITTING:
            values["answer_prefix"] = None
        return values | parameters

    def _redaction_policy(self, request: Request, values: dict[str, Any]) -> RedactionPolicy | None:
        if request.is_redacted:
            return None
        options = RedactionOptions(**fields_of(RedactionOptions, values))
        policy = resolve_policy(options, request.parameters, self._settings, self._tagger_types)
        if policy and policy.restores and values.get("alignment"):
            raise invalid("parameters.alignment", "cannot go with restore. Leave one of them out")
        return policy

    def _gate_for(self, request: Request, options: RequestOptions) -> Gate:
        gate = replace(
            self._gate,
            rules=self._dialect.rules(request),
            truncate=options.overflow == "truncate",
            how_to_truncate=request.how_to_truncate or self._gate.how_to_truncate,
            special_tokens=options.special_tokens,
        )
        if request.keep_last:
            limit = min(request.keep_last, gate.limit)
            return replace(gate, limit=limit, truncate=True, keeps_end=True)
        return gate

    def _corrections(
        self,
        request: Request,
        parameters: dict[str, Any],
        answers: AnswerRules,
        dialect: Dialect,
        is_raw: bool,
    ) -> Corrections:
        if is_raw or not dialect.improves_answers:
            return Corrections()
        chosen = {*parameters, *self._parameter_defaults, *parameters_set_by(request.options)}
        has_length = self._has_own_length or not chosen.isdisjoint(("max_new_tokens", "max_length"))
        is_exact = answers.constraint or answers.prefix or parameters.get("banned")
        has_chosen_spaces = (
            self._settings.clean_up_tokenization_spaces is not None
            or "clean_up_tokenization_spaces" in parameters
        )
        return Corrections(
            caps_min_length=chosen.isdisjoint(("min_new_tokens", "min_length")),
            translation_tokens=0 if has_length else self._limits.max_output_tokens,
            removes_stray_spaces=not is_exact and not has_chosen_spaces,
        )

    def _check_stages(self, request: Request, options: RequestOptions, redacts: bool) -> None:
        """Refuse parameters that need an annotator or a generator which will not run."""
        has_annotator = bool(self._settings.annotators)
        if not options.entities_only and not self._settings.generates:
            raise invalid(
                "parameters.entities_only", "cannot be false: this server has no generator"
            )
        if options.entities_only:
            if not has_annotator and not redacts:
                raise invalid(
                    "parameters.entities_only", "cannot apply: this server has no annotator"
                )
            for name, value in request.parameters.items():
                if name not in WITHOUT_GENERATING and value != FIELDS[name].default:
                    raise invalid(f"parameters.{name}", "cannot apply, since nothing is generated")
        if request.parameters.get("linked_only") and not has_annotator:
            raise invalid("parameters.linked_only", "cannot apply: this server has no annotator")

    def _warn_of_unused(self, request: Request) -> None:
        """These options cannot be refused, since Genie's client always sends a task."""
        sent = request.options | {"task": request.task}
        for name in sorted(name for name in self._options_to_warn_of if sent.get(name)):
            self._options_to_warn_of.remove(name)
            log.warning("This model has no use for %s, so it does nothing.", name)

    def _check_entity_markers(self) -> None:
        for name in ("entity_start", "entity_end"):
            marker = getattr(self._settings, name)
            ids = self.tokenizer.encode(marker).ids
            if (
                not ids
                or self.tokenizer.unknown_id in ids
                or max(ids) >= self._gate.vocabulary_size
            ):
                raise StartError(
                    f"Bad setting: this model cannot spell {name}, {marker!r}. "
                    "Set entity_start and entity_end to markers that it can, such as [ and ]"
                )

    def _check_prompt(self) -> None:
        try:
            plan = self.plan(Request([]))
        except RequestError as error:
            raise StartError(f"Bad setting: {error.message}") from None
        if self.languages.has_source_token and not plan.translation_options.target_language:
            log.warning("A request with no target_language gets whichever the model picks.")
        try:
            plan.gate.admit(0, {"text": "a"}, [])
        except RequestError as error:
            raise StartError(
                "Bad setting: with this prompt and max_input_tokens, even a one-letter text is "
                f"refused. {error.message}"
            ) from None


def _default_options(settings: Settings, facts: ModelFacts) -> dict[str, Any]:
    """Return the value of each option for a request that does not give it."""
    cleans = facts.tokenizer["cleans"] and not settings.genie  # genienlp never does
    defaults: dict[str, Any] = {"clean_up_tokenization_spaces": cleans}
    for kind in (RequestOptions, AnswerOptions, TranslationOptions, RedactionOptions):
        defaults |= fields_of(kind, vars(settings))
    if not settings.generates:
        defaults["entities_only"] = True
    return defaults


def _limits(settings: Settings, facts: ModelFacts) -> tuple[int, DecodingLimits]:
    """Return the most tokens in an input, and the limits on decoding. Raises StartError."""
    for name, positions in (
        ("max_input_tokens", facts.encoder_positions),
        ("max_output_tokens", facts.decoder_positions),
    ):
        limit = getattr(settings, name)
        if limit and positions and limit > positions:
            raise StartError(
                f"Bad setting: {name} is {limit}, and the model has {positions} positions"
            )
    default_output = min(DEFAULT_OUTPUT_TOKENS, facts.decoder_positions or DEFAULT_OUTPUT_TOKENS)
    max_output_tokens = settings.max_output_tokens or default_output
    limits = DecodingLimits(max_output_tokens, settings.max_beams, settings.max_return_sequences)
    return settings.max_input_tokens or facts.input_tokens, limits


def _check_fallback(options: AnswerOptions, parameters: dict[str, Any]) -> None:
    for name, partner in (("min_confidence", "fallback"), ("fallback", "min_confidence")):
        if name in parameters and (getattr(options, partner) is None or not options.choices):
            raise invalid(f"parameters.{name}", f"needs choices and {partner}")


def _assembling_parameter(options: TranslationOptions) -> str | None:
    """Return a parameter that has an answer put together from several outputs, if one is set."""
    if options.split in _SPLITTING:
        return "split"
    return "protect" if options.protect else None
