"""A handler says how one instance becomes segments, and how their answers become its own.

`Handler` itself is the plain case, as for a parser: the instance is one segment, and the model's
answer is the caller's. Translation overrides its methods.
"""

from collections import Counter
from typing import Any, Protocol

from seqserve.contract.mention import Mention
from seqserve.port.port import Port, TextStyle
from seqserve.port.segment import Answer, Segment, join_answers
from seqserve.request.errors import invalid
from seqserve.request.replies import Count, Prediction, Unreadable, Warning_
from seqserve.text.prompt import Fields


class Handler:
    """Runs an instance as it is. The pipeline calls the first four methods in their order."""

    style = TextStyle()
    is_slow = False  # even a short text takes long enough to parse that it needs a thread
    detected_language: str | None = None

    def __init__(self, fields: Fields) -> None:
        self.fields = fields
        self.segments: list[Segment] = []  # whose answers make up the instance's, in order
        # These run first. Their answers appear only inside other answers and gaps.
        self.inner_segments: list[Segment] = []
        self.warnings: list[Warning_] = []  # about the whole instance

    def parse(self, port: Port) -> None:
        """Find the structure of the instance's text. Raises RequestError."""

    async def probe(self, port: Port) -> None:
        """Learn whatever only a worker can tell. Raises RequestError."""

    def split(self, port: Port, mentions: list[Mention]) -> None:
        """Make the segments, and again if mentions must be written in. Raises RequestError."""
        self.segments = [Segment(input=port.admit(self.fields, mentions))]

    async def answer(self, port: Port, segment: Segment) -> list[Answer]:
        """Return the final answers of one segment. Raises RequestError."""
        return await port.generate(segment)

    def segment_targets(self, port: Port, target: str) -> list[tuple[Segment, str]]:
        """Return each segment with its part of a right answer. Raises RequestError."""
        if len(self.segments) != 1 or self.inner_segments:
            raise invalid("text", "runs in several pieces, and has one target")
        return [(self.segments[0], target)]

    def gaps(self) -> list[str]:
        """Return the text that goes before each segment's answer, and after the last."""
        return [""] * (len(self.segments) + 1)

    def joined_answer(self, candidate: int = 0) -> Answer:
        """Return the whole answer that is made of this candidate of every segment."""
        return join_answers(self.gaps(), [segment.answers[candidate] for segment in self.segments])

    def truncated(self) -> dict[str, int]:
        """Return the tokens that truncation dropped from all its segments, by part of the input."""
        dropped = Counter[str]()
        for segment in self.segments:
            dropped.update(segment.input.truncated)
        return dict(dropped)

    @property
    def input_tokens(self) -> int:
        return sum(len(segment.input.ids) for segment in (*self.segments, *self.inner_segments))

    @property
    def is_whole(self) -> bool:
        """True if the answer is one output of the model's, with nothing put around it or in it."""
        return True

    @property
    def reports_segments(self) -> bool:
        """True if replies list the segments."""
        return False

    def evident_segments(self) -> int:
        """Return how many segments the text shows at a glance, before it is parsed."""
        return 1

    def min_segments(self, port: Port) -> int:
        """Return the fewest segments that `split` can make, at a fraction of its cost."""
        return 1

    def text_to_annotate(self, field: str) -> str:
        """Return a field as the annotator should read it. Its offsets are those of the field."""
        return self.fields[field]

    def find_unreadable(self, port: Port) -> list[Unreadable]:
        """Return the stretches of the instance that the model's tokenizer would lose."""
        return [
            stretch
            for field, text in self.fields.items()
            for stretch in find_unreadable(port, field, text, self.segments)
        ]

    def add_to_prediction(self, prediction: Prediction) -> None:
        """Add the keys of the prediction that only this handler knows."""

    def add_to_count(self, count: Count) -> None:
        """Add the keys of a reply of `:count` that only this handler knows."""


def find_unreadable(port: Port, field: str, text: str, segments: list[Segment]) -> list[Unreadable]:
    """Return the stretches that the tokenizer would lose of one text, which ran as `segments`."""
    unknown = port.gate.tokenizer.unknown_id
    has_unknown = any(unknown in segment.input.ids for segment in segments)
    return port.alphabet.find_unreadable(field, text, port.gate.special_tokens, has_unknown)


class Wrapper(Protocol):
    """Supplies the handlers of a request whose instances do not simply run as they are."""

    async def check(self) -> None:
        """Raise RequestError for a parameter that only a worker can find fault with."""

    def handler_for(self, fields: Fields, parameters: dict[str, Any], has_target: bool) -> Handler:
        """Return the handler of an instance, given its own parameters. Raises RequestError."""
