"""The port: all that a handler knows of the model. It takes segments and gives answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from seqserve.contract.generation import Output
from seqserve.contract.mention import Mention
from seqserve.port.segment import Answer, Segment
from seqserve.text.detokenizer import Detokenizer
from seqserve.text.gate import Gate, ModelInput
from seqserve.text.prompt import Fields
from seqserve.text.unreadable import Alphabet


@dataclass(frozen=True, kw_only=True)
class TextStyle:
    """How a handler wants its port to frame inputs and to spell answers."""

    # The languages that the model's language tokens or its prompt must carry.
    source_language: str | None = None
    target_language: str | None = None
    is_translation: bool = False  # so its length is not capped, and French keeps its spaces
    is_split: bool = False  # so the gate does not suggest splitting an input that is too long
    strips_answers: bool = False  # they go between the source's own spaces
    marks_unknown: bool = False  # the unknown token is spelt U+FFFD, where it is otherwise dropped


class Port(Protocol):
    """One model, set up with the parameters of one instance."""

    @property
    def instance(self) -> int:
        """The index of the instance in its request, for an error that blames it."""

    @property
    def gate(self) -> Gate: ...

    @property
    def alphabet(self) -> Alphabet: ...

    @property
    def detokenizer(self) -> Detokenizer: ...

    @property
    def beams(self) -> int | None:
        """The request's number of beams, or None if it samples or wants several candidates."""

    def admit(self, fields: Fields, mentions: list[Mention]) -> ModelInput:
        """Return the model's input for these fields. Raises RequestError if the gate refuses."""

    async def generate(self, segment: Segment) -> list[Answer]:
        """Return the model's answers to a segment, one for each candidate that was asked for.

        Their outputs have attention if the segment names heads. Raises RequestError.
        """

    async def score(
        self, segment: Segment, answers: Sequence[Sequence[int]], prefix: Sequence[int] = ()
    ) -> list[Output]:
        """Return outputs in which the model is forced to write `prefix` and then each answer.

        The answers are token ids, in sorted order and with no end token. Raises RequestError.
        """
