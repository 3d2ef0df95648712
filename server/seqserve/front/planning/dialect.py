"""A dialect is the way that a model's requests are read: plainly, or as genienlp read them."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Protocol

from seqserve.contract.generation import ModelFacts
from seqserve.contract.parameters import Decoding
from seqserve.genie.dialect import GenieDialect
from seqserve.request.errors import RequestError
from seqserve.request.options import resolve_passes
from seqserve.request.parameters import DecodingLimits, decoding_defaults, resolve_decoding
from seqserve.request.replies import Refusal
from seqserve.request.schema import Request
from seqserve.settings import Settings
from seqserve.text.gate import Gate
from seqserve.text.prompt import TextRules

# Older transformers saved its own default length of 20 with every model, and a Trainer adds 1. So
# a saved length up to this many new tokens was not chosen by anyone.
ACCIDENTAL_LENGTH = 20


class Dialect(Protocol):
    """What differs between a genienlp model and any other. It is chosen once, at load."""

    @property
    def used_options(self) -> Collection[str]:
        """Those of `task`, `src_locale` and `tgt_locale` that have an effect."""

    @property
    def improves_answers(self) -> bool:
        """True if answers get warnings and corrections. genienlp's clients expect neither."""

    def rules(self, request: Request) -> TextRules:
        """Return the rules that turn fields into an input, and an output into an answer."""

    def passes(self, request: Request) -> list[Decoding]:
        """Return the ways to decode. An instance is run once in each."""

    def refusal(self, error: RequestError) -> Refusal:
        """Return what stands in for the prediction of an instance that failed."""


@dataclass(frozen=True)
class PlainDialect:
    """The dialect of an ordinary model, which has a prompt and a generation config."""

    prompt: TextRules
    defaults: dict[str, Any]  # for the fields of Decoding
    limits: DecodingLimits
    used_options = ()
    improves_answers = True

    def rules(self, request: Request) -> TextRules:
        return self.prompt

    def passes(self, request: Request) -> list[Decoding]:
        if request.options:
            return resolve_passes(request.options, request.parameters, self.defaults, self.limits)
        return [resolve_decoding(request.parameters, self.defaults, self.limits)]

    def refusal(self, error: RequestError) -> Refusal:
        return error.refusal()


def choose_dialect(
    settings: Settings, facts: ModelFacts, gate: Gate, limits: DecodingLimits, is_raw: bool
) -> Dialect:
    """Return the model's dialect. With `is_raw`, even an accidental saved length cuts answers."""
    if settings.genie or settings.genie_options is not None:
        return GenieDialect(settings, facts, gate, limits)
    length = facts.saved_length
    if not is_raw and (length or 0) <= ACCIDENTAL_LENGTH:
        length = limits.max_output_tokens
    defaults = (
        {"max_new_tokens": length} | facts.defaults | decoding_defaults(settings.parameter_defaults)
    )
    return PlainDialect(gate.rules, defaults, limits)
