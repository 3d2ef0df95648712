"""One instance of a request, and the pieces that it runs in."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from seqserve.contract.generation import Output
from seqserve.contract.mention import Mention
from seqserve.front.answer_rules import Given
from seqserve.front.plan import Plan
from seqserve.request.errors import RequestError, invalid
from seqserve.request.replies import Unreadable
from seqserve.request.schema import of_instance
from seqserve.text import unreadable
from seqserve.text.gate import Gate, ModelInput
from seqserve.text.languages import parse
from seqserve.text.pieces import Splitter
from seqserve.text.prompt import Fields
from seqserve.text.spelling import Spelling
from seqserve.text.tokenizer import Span


@dataclass(slots=True)
class Piece:
    span: Span
    input: ModelInput
    results: list[list[Output]] = field(default_factory=list)  # one for each of its jobs


@dataclass
class Instance:
    index: int
    plan: Plan
    fields: Fields = field(default_factory=dict)
    mentions: list[Mention] = field(default_factory=list)
    pieces: list[Piece] = field(default_factory=list)  # one, unless it is split
    unreadable: list[Unreadable] = field(default_factory=list)
    id: str | float | None = None
    target: str | None = None
    given: Given | None = None  # the answers that it scores: its target, or the request's choices
    error: RequestError | None = None

    def admit(self, is_hasty: bool) -> None:
        """Gives it its pieces. Raises RequestError."""
        gate, handling = self.plan.gate, self.plan.handling
        if handling.entities_only:
            if self.target is not None:
                raise of_instance(self.index, invalid("target", "cannot go with entities_only"))
            return
        if handling.split == "off":
            gate = replace(gate, is_hasty=True) if is_hasty else gate
            self.pieces = [Piece((0, 0), gate.admit(self.index, self.fields, self.mentions))]
        else:
            spans = self._split(gate)
            self.pieces = [Piece(at, gate.admit(self.index, *self._part(at))) for at in spans]
        self.unreadable = []
        if any(gate.tokenizer.unknown in piece.input.ids for piece in self.pieces):
            arguments = (gate.tokenizer, self.fields, gate.special_tokens)
            self.unreadable = unreadable.find_unreadable(*arguments)
        if self.target is not None:
            self._admit_target(self.target)
        if self.unreadable and handling.unreadable == "reject":
            raise unreadable.refusal(self.index, self.unreadable)

    def spelling(self, output: Output | None) -> Spelling:
        spelling = self.plan.answers.spelling
        if self.given and output and output.answer is not None:
            return replace(spelling, stop=(), verbatim=self.given.texts[output.answer])
        return spelling

    def gaps(self) -> list[str]:
        """What goes before each piece's answer, and after the last."""
        if self.plan.handling.entities_only:
            return [""]
        if self.plan.handling.split != "sentences":
            return ["", *["\n\n"] * (len(self.pieces) - 1), ""]
        text = self.fields[self._document]
        cuts = [0, *(cut for piece in self.pieces for cut in piece.span), len(text)]
        return [text[start:end] for start, end in zip(cuts[::2], cuts[1::2], strict=True)]

    def truncated(self) -> dict[str, int]:
        dropped: dict[str, int] = {}
        for piece in self.pieces:
            dropped |= {part: dropped.get(part, 0) + n for part, n in piece.input.truncated.items()}
        return dropped

    @property
    def input_tokens(self) -> int:
        return sum(len(piece.input.ids) for piece in self.pieces)

    @property
    def _document(self) -> str:
        """The field that is split."""
        return next(n for n in ("text", "context", "question") if self.fields.get(n, "").strip())

    def _admit_target(self, text: str) -> None:
        tokenizer, special_tokens = self.plan.gate.tokenizer, self.plan.gate.special_tokens
        try:
            if self.plan.handling.split != "off":
                raise invalid("target", "cannot go with split. Leave one of them out")
            self.given = self.plan.answer_planner.target(text, special_tokens)
        except RequestError as error:
            raise of_instance(self.index, error) from None
        if tokenizer.unknown in tokenizer.encode_answer(text, special_tokens):
            self.unreadable += unreadable.find_unreadable(
                tokenizer, {"target": text}, special_tokens
            )

    def _split(self, gate: Gate) -> Iterable[Span]:
        handling, name = self.plan.handling, self._document
        tag = parse(handling.source_language) if handling.source_language else None
        text = self.fields[name]
        around = len(gate.admit(self.index, self.fields | {name: "a"}, []).ids) - 1
        splitter = Splitter(
            text,
            tag.language if tag else "en",
            lambda part: len(gate.tokenizer.encode_plain(part).ids),
            gate.limit - around,
            lambda span: len(gate.encode(*self._part(span)).ids) - gate.limit,
        )
        return splitter.sentences() if handling.split == "sentences" else splitter.chunks()

    def _part(self, span: Span) -> tuple[Fields, list[Mention]]:
        (start, end), name = span, self._document
        fields = self.fields | {name: self.fields[name][start:end]}
        if self.plan.gate.rules.utterance(self.fields) != name:
            return fields, self.mentions
        first, last = (bisect_left(self.mentions, at, key=lambda m: m.start) for at in span)
        within = (m for m in self.mentions[first:last] if m.end <= end)
        return fields, [replace(m, start=m.start - start, end=m.end - start) for m in within]
