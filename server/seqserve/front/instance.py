"""One instance of a request, and the pieces that it runs in."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from seqserve.contract.generation import Output
from seqserve.contract.mention import Mention
from seqserve.front.planning.answer_rules import Given
from seqserve.front.planning.plan import Plan
from seqserve.request.errors import RequestError
from seqserve.request.replies import Unreadable, Warning_
from seqserve.text.detokenizer import Detokenizer
from seqserve.text.gate import ModelInput
from seqserve.text.prompt import Fields
from seqserve.translation.alignment import Link
from seqserve.translation.overlay import Edit, Overlay
from seqserve.translation.protect import Protected
from seqserve.translation.sentence import Sentence


class Answer(NamedTuple):
    text: str
    output: Output
    links: Sequence[Link] = ()  # from the instance's field to `text`


def join(gaps: list[str], answers: list[Answer]) -> Answer:
    """There is a gap before each answer, and one after the last."""
    parts, links, at = [], [], 0
    for gap, answer in zip(gaps, answers, strict=False):
        at += len(gap)
        links += [Link(*one[:2], one[2] + at, one[3] + at) for one in answer.links]
        parts += [gap, answer.text]
        at += len(answer.text)
    outputs = [answer.output for answer in answers]
    output = Output(
        [token for one in outputs for token in one.tokens],
        [logprob for one in outputs for logprob in one.logprobs],
        "length" if any(one.finish_reason == "length" for one in outputs) else "stop",
        [top for one in outputs for top in one.tops],
    )
    return Answer("".join([*parts, gaps[-1]]), output, links)


@dataclass(slots=True)
class Piece:
    input: ModelInput
    sentence: Sentence | None = None  # None: the instance goes to the model as it is
    answers: list[Answer] = field(default_factory=list)  # a candidate each, once they are final
    warnings: list[Warning_] = field(default_factory=list)  # of the first
    unsure: str | None = None  # the choice that the fallback has taken the place of
    unsteered: Sentence | None = None  # if `input` is of this, which keeps its terms' own words


@dataclass
class Document:
    """The field of an instance that is split or protected."""

    name: str
    text: str
    start: int  # after any instruction
    protected: list[Protected]
    view: str  # as `layout` makes it
    overlay: Overlay
    plain: str  # without its markup
    terms: list[Edit]  # of the glossary


@dataclass
class Instance:
    index: int
    plan: Plan
    fields: Fields = field(default_factory=dict)
    mentions: list[Mention] = field(default_factory=list)
    document: Document | None = None
    pieces: list[Piece] = field(default_factory=list)
    unreadable: list[Unreadable] = field(default_factory=list)
    id: str | float | None = None
    target: str | None = None
    given: Given | None = None  # the answers that it scores: its target, or the request's choices
    error: RequestError | None = None
    attributes: "Instance | None" = None  # the same text, of which only their values are translated
    heads: list[int] | None = None  # the model's good ones, if it needs alignment

    @property
    def aligned_field(self) -> str:
        if self.document:
            return self.document.name
        return self.plan.gate.rules.utterance(self.fields) or "text"

    def needs_alignment(self, sentence: Sentence | None) -> bool:
        return self.plan.handling.alignment or bool(sentence and (sentence.marks or sentence.terms))

    @property
    def is_whole(self) -> bool:
        """Whether its answer is one output of the model's, with nothing put around it or in it."""
        sentence = self.pieces[0].sentence if len(self.pieces) == 1 else None
        return not self.document or bool(sentence and sentence.is_plain and not any(self.gaps()))

    @property
    def has_segments(self) -> bool:
        """Whether there is anything to say of its pieces."""
        is_split = self.document is not None and self.plan.handling.split != "off"
        return is_split and (len(self.pieces) > 1 or not self.plan.is_auto)

    def detokenizer(self, output: Output | None = None) -> Detokenizer:
        """For each piece. `stop` applies to pieces only where there is just one."""
        detokenizer = self.plan.answers.detokenizer
        if self.given and output and output.answer is not None:
            return replace(detokenizer, stop=(), verbatim=self.given.texts[output.answer])
        return (
            replace(detokenizer, stop=()) if detokenizer.stop and not self.is_whole else detokenizer
        )

    def gaps(self) -> list[str]:
        """What goes before each piece's answer, and after the last."""
        if not self.document:
            return [""] * (len(self.pieces) + 1)
        if self.plan.handling.split == "chunks":
            return ["", *["\n\n"] * (len(self.pieces) - 1), ""]
        text, sentences = self.document.text, (piece.sentence for piece in self.pieces)
        inner = (cut for one in sentences if one for cut in (one.start, one.end))
        cuts = [self.document.start, *inner, len(text)]
        spans = zip(cuts[::2], cuts[1::2], strict=True)
        return [self.document.overlay.kept(text, *span) for span in spans]

    def joined(self, candidate: int = 0) -> Answer:
        return join(self.gaps(), [piece.answers[candidate] for piece in self.pieces])

    def truncated(self) -> dict[str, int]:
        dropped: dict[str, int] = {}
        for piece in self.pieces:
            dropped |= {part: dropped.get(part, 0) + n for part, n in piece.input.truncated.items()}
        return dropped

    @property
    def input_tokens(self) -> int:
        return sum(len(piece.input.ids) for piece in (*self.pieces, *self.inner_pieces))

    @property
    def inner_pieces(self) -> list[Piece]:
        return self.attributes.pieces if self.attributes else []
