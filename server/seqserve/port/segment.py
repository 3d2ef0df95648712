"""A segment is a part of an instance that the model runs on by itself, and gets answers for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from seqserve.contract.generation import Output
from seqserve.request.replies import Warning_
from seqserve.text.gate import ModelInput
from seqserve.text.offsets import Span


class WordLink(NamedTuple):
    """A word of the instance's text, and its counterpart in the answer, as character offsets."""

    start: int
    end: int
    answer_start: int
    answer_end: int


class Answer(NamedTuple):
    """The text that a caller gets, with the model's output that it was made from."""

    text: str
    output: Output
    links: Sequence[WordLink] = ()


@dataclass(kw_only=True)
class Segment:
    """One input of the model's, which has passed the length gate, and what became of it."""

    input: ModelInput
    span: Span | None = None  # where it is in the instance's text, unless it is all of it
    heads: list[int] | None = None  # whose attention its outputs carry, as in GenerateJob
    beams: int | None = None  # in place of the request's own
    is_streamable: bool = True  # the model's text is final, so tokens may be sent as they come
    answers: list[Answer] = field(default_factory=list)  # one for each candidate, once final
    warnings: list[Warning_] = field(default_factory=list)  # about the first answer
    unsure_answer: str | None = None  # the choice that the request's fallback has replaced

    def warning(self, code: str, message: str) -> Warning_:
        """Return a warning that points at this segment."""
        warning = Warning_(code=code, message=message)
        if self.span:
            warning["start"], warning["end"] = self.span
        return warning


def join_answers(gaps: list[str], answers: list[Answer]) -> Answer:
    """Return one answer made of several. There is a gap before each, and one after the last."""
    parts: list[str] = []
    links: list[WordLink] = []
    length = 0
    for gap, answer in zip(gaps, answers, strict=False):
        length += len(gap)
        for start, end, answer_start, answer_end in answer.links:
            links.append(WordLink(start, end, answer_start + length, answer_end + length))
        parts += [gap, answer.text]
        length += len(answer.text)
    outputs = [answer.output for answer in answers]
    was_cut = any(output.finish_reason == "length" for output in outputs)
    joined = Output(
        tokens=[token for output in outputs for token in output.tokens],
        logprobs=[logprob for output in outputs for logprob in output.logprobs],
        finish_reason="length" if was_cut else "stop",
        tops=[top for output in outputs for top in output.tops],
    )
    return Answer("".join([*parts, gaps[-1]]), joined, links)
