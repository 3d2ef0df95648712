"""The dialect of a server that stands in for genienlp. No other server uses it.

It takes the text rules from a request's `task`, and the decoding passes from its `options`, with
genienlp's defaults.
"""

from typing import Any

from seqserve.contract.errors import StartError
from seqserve.contract.generation import ModelFacts
from seqserve.contract.parameters import Decoding
from seqserve.genie.rules import GenieModel
from seqserve.request.errors import RequestError
from seqserve.request.options import Options, parameters_set_by, resolve_passes
from seqserve.request.parameters import DecodingLimits, decoding_defaults
from seqserve.request.replies import Refusal
from seqserve.request.schema import Request
from seqserve.request.shape import non_null_fields, validate
from seqserve.settings import Settings
from seqserve.text.gate import Gate
from seqserve.text.prompt import TextRules

_DEFAULT_OPTIONS: dict[str, Any] = {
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
    """genienlp's implementation of the planner's `Dialect`. Raises StartError for bad options."""

    improves_answers = False

    def __init__(
        self, settings: Settings, facts: ModelFacts, gate: Gate, limits: DecodingLimits
    ) -> None:
        # `seqserve-genienlp` can also serve a transformers model, which keeps its plain text rules.
        self._plain_rules = gate.rules
        self._model: GenieModel | None = None
        self.used_options: set[str] = set()
        if folder := settings.genie:
            self._model = GenieModel(folder, settings, facts.architecture, gate.tokenizer)
            self.used_options = {"task", "tgt_locale"} if self._model.reads_locale else {"task"}
        self._default_task = settings.genie_task
        self._model_defaults = facts.defaults
        self._setting_defaults = decoding_defaults(settings.parameter_defaults)
        self._limits = limits

        # genienlp's lengths count the decoder's start token.
        max_length = min(_DEFAULT_OPTIONS["max_output_length"], limits.max_output_tokens + 1)
        self._options: dict[str, Any] = _DEFAULT_OPTIONS | {"max_output_length": max_length}
        try:
            self._options |= non_null_fields(validate(Options, settings.genie_options or {}))
            self.passes(Request([]))  # so that bad options fail now, and not in each request
        except RequestError as error:
            raise StartError(f"Bad setting: {error.message.removeprefix('options.')}") from None

    def rules(self, request: Request) -> TextRules:
        """Return the text rules for the request's task and target locale."""
        if self._model is None:
            return self._plain_rules
        options: dict[str, Any] = self._options | request.options
        return self._model.rules(request.task or self._default_task, options.get("tgt_locale"))

    def passes(self, request: Request) -> list[Decoding]:
        """Return the decoding for each pass that the options ask for."""
        options = self._options | request.options
        # The settings outrank the server's options, but a request's options outrank the settings.
        set_by_request = parameters_set_by(request.options)
        overrides = {
            name: value
            for name, value in self._setting_defaults.items()
            if name not in set_by_request
        }
        return resolve_passes(
            options, request.parameters, self._model_defaults, self._limits, overrides
        )

    def refusal(self, error: RequestError) -> Refusal:
        """Return the error in a form that Genie's client reads as a failed parse."""
        return error.refusal() | {"answer": "$failed ;", "score": {"is_correct": 0}}
