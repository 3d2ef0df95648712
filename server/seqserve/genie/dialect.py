"""How a server that stands in for genienlp reads a request. No other server uses this."""

from typing import Any

from seqserve.contract.errors import StartError
from seqserve.contract.generation import ModelFacts
from seqserve.contract.parameters import Decoding
from seqserve.genie.rules import Genie
from seqserve.request.errors import RequestError
from seqserve.request.options import Options, parameter_names, passes
from seqserve.request.parameters import DecodingLimits, inherited
from seqserve.request.replies import Refusal
from seqserve.request.schema import Request
from seqserve.request.shape import given, validate
from seqserve.settings import Settings
from seqserve.text.gate import Gate
from seqserve.text.prompt import TextRules

DEFAULTS: dict[str, Any] = {
    "num_outputs": [1],
    "temperature": [0.0],
    "top_k": [0],
    "top_p": [1.0],
    "repetition_penalty": [1.0],
    "num_beams": [1],
    "num_beam_groups": [1],
    "diversity_penalty": [0.0],
    "no_repeat_ngram_size": [0],
    "max_output_length": 150,
    "min_output_length": 3,
}


class GenieDialect:
    warns = False

    def __init__(
        self, settings: Settings, facts: ModelFacts, gate: Gate, limits: DecodingLimits
    ) -> None:
        folder = settings.genie  # without one, it is `seqserve-genienlp` on a transformers model
        self._genie = folder and Genie(folder, settings, facts.architecture, gate.tokenizer)
        self._plain_rules = gate.rules
        self._task = settings.genie_task
        self._defaults = facts.defaults
        self._own_defaults = inherited(settings.parameter_defaults)
        self._limits = limits
        length = min(DEFAULTS["max_output_length"], limits.max_output_tokens + 1)
        self._options: dict[str, Any] = DEFAULTS | {"max_output_length": length}
        try:
            self._options |= given(validate(Options, settings.genie_options or {}))
            self.passes(Request([]))
        except RequestError as error:
            raise StartError(f"Bad setting: {error.message.removeprefix('options.')}") from None
        self.reads: set[str] = set()
        if self._genie:
            self.reads = {"task", "tgt_locale"} if self._genie.reads_locale else {"task"}

    def rules(self, request: Request) -> TextRules:
        if not self._genie:
            return self._plain_rules
        options: dict[str, Any] = self._options | request.options
        locale = options.get("tgt_locale")
        return self._genie.rules(request.task or self._task, locale)

    def passes(self, request: Request) -> list[Decoding]:
        options = self._options | request.options
        # The settings outrank the server's options, and give way to a request's.
        taken = parameter_names(request.options)
        own = {name: value for name, value in self._own_defaults.items() if name not in taken}
        return passes(options, request.parameters, self._defaults, self._limits, own)

    def refusal(self, error: RequestError) -> Refusal:
        """Genie's client reads this as a failed parse."""
        return error.refusal() | {"answer": "$failed ;", "score": {"is_correct": 0}}
