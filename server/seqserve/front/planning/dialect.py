"""The way that a model's requests are read. It is chosen once, at load."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Protocol

from seqserve.contract.generation import ModelFacts
from seqserve.contract.parameters import Decoding
from seqserve.genie.dialect import GenieDialect
from seqserve.request.errors import RequestError
from seqserve.request.options import passes
from seqserve.request.parameters import DecodingLimits, inherited, resolve
from seqserve.request.replies import Refusal
from seqserve.request.schema import Request
from seqserve.settings import Settings
from seqserve.text.gate import Gate
from seqserve.text.prompt import TextRules

UNMEANT_LENGTH = 20  # older transformers saved its own default of 20, and a Trainer adds 1


class Dialect(Protocol):
    @property
    def reads(self) -> Collection[str]:
        """Which of `task`, `src_locale` and `tgt_locale` have an effect."""

    @property
    def warns(self) -> bool:
        """Whether its predictions have `warnings`, and its lengths and spaces are mended."""

    def rules(self, request: Request) -> TextRules: ...

    def passes(self, request: Request) -> list[Decoding]:
        """An instance is run once for each."""

    def refusal(self, error: RequestError) -> Refusal: ...


@dataclass(frozen=True)
class PlainDialect:
    prompt: TextRules
    defaults: dict[str, Any]
    limits: DecodingLimits
    reads = ()
    warns = True

    def rules(self, request: Request) -> TextRules:
        return self.prompt

    def passes(self, request: Request) -> list[Decoding]:
        if request.options:
            return passes(request.options, request.parameters, self.defaults, self.limits)
        return [resolve(request.parameters, self.defaults, self.limits)]

    def refusal(self, error: RequestError) -> Refusal:
        return error.refusal()


def choose_dialect(
    settings: Settings, facts: ModelFacts, gate: Gate, limits: DecodingLimits, is_raw: bool
) -> Dialect:
    """With `is_raw`, an answer is cut where the model's config says, however early."""
    if settings.genie or settings.genie_options is not None:
        return GenieDialect(settings, facts, gate, limits)
    length = facts.saved_length
    if not is_raw and (length or 0) <= UNMEANT_LENGTH:
        length = limits.max_output_tokens
    defaults = {"max_new_tokens": length} | facts.defaults | inherited(settings.parameter_defaults)
    return PlainDialect(gate.rules, defaults, limits)
