"""The loaded model as the front sees it: its tokenizer and limits, checked against the settings."""

from dataclasses import dataclass, replace
from typing import Any

from seqserve.contract.generation import Decoding, ModelFacts
from seqserve.contract.start_error import StartError
from seqserve.genie.rules import Genie
from seqserve.request import options
from seqserve.request.errors import RequestError
from seqserve.request.parameters import DecodingLimits
from seqserve.request.schema import Options, Parameters, Request, validate
from seqserve.settings import Settings
from seqserve.text.gate import Gate
from seqserve.text.markup import Markup
from seqserve.text.prompt import Prompt
from seqserve.text.tokenizer import load_tokenizer

DEFAULT_OUTPUT_TOKENS = 512
FAILED_PARSE = {"answer": "$failed ;", "score": {"is_correct": 0}}  # as Genie's client reads one


@dataclass(frozen=True)
class Plan:
    """How to run one request."""

    gate: Gate
    passes: list[Decoding]  # each instance's outputs are those of all passes, in order
    partial: bool
    refused: dict[str, Any]  # what a refused instance's slot holds beside its error


class ServedModel:
    def __init__(self, settings: Settings, facts: ModelFacts) -> None:
        self.engine = facts.engine
        self._settings = settings
        self._defaults = facts.defaults
        markup = Markup(settings.entity_markup, settings.entity_start, settings.entity_end)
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
        folder = settings.genie
        self._genie = folder and Genie(folder, settings, facts.architecture, self.tokenizer)
        self._serves_genie = folder is not None or settings.genie_options is not None
        self._options = self._default_options()
        if markup.style != "off":
            self._check_markers()
        self._check_prompt()

    def limits(self) -> dict[str, Any]:
        return {"max_input_tokens": self._gate.limit} | vars(self._limits)

    def plan(self, request: Request) -> Plan:
        asked = request.parameters
        chosen = self._options | options.given(request.options)
        task = request.task or self._settings.genie_task
        rules = self._genie.rules(task, chosen.get("tgt_locale")) if self._genie else None
        gate = replace(
            self._gate,
            rules=rules or self._gate.rules,
            truncate=(asked.overflow or self._settings.overflow) == "truncate",
            how_to_truncate=request.how_to_truncate or self._gate.how_to_truncate,
            special_tokens=bool(asked.special_tokens),
        )
        if request.keep_last:
            limit = min(request.keep_last, gate.limit)
            gate = replace(gate, limit=limit, truncate=True, keeps_end=True)
        partial = (asked.on_error or self._settings.on_error) == "partial"
        passes = options.passes(chosen, asked, self._defaults, self._limits)
        return Plan(gate, passes, partial, FAILED_PARSE if self._serves_genie else {})

    def _default_options(self) -> dict[str, Any]:
        if not self._serves_genie:
            return {}
        length = min(options.DEFAULTS["max_output_length"], self._limits.max_output_tokens + 1)
        chosen = options.DEFAULTS | {"max_output_length": length}
        try:
            chosen |= options.given(validate(Options, self._settings.genie_options or {}))
            options.passes(chosen, Parameters(), self._defaults, self._limits)
        except RequestError as error:
            raise StartError(f"Bad setting: {error.message.removeprefix('options.')}") from None
        return chosen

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
            self.plan(Request([], Parameters())).gate.admit(0, {"text": "a"}, [])
        except RequestError as error:
            raise StartError(
                "Bad setting: with this prompt and max_input_tokens, even a one-letter text is "
                f"refused. {error.message}"
            ) from None


def _within(asked: int | None, positions: int | None, name: str) -> int | None:
    if asked and positions and asked > positions:
        raise StartError(f"Bad setting: {name} is {asked}, and the model has {positions} positions")
    return asked
