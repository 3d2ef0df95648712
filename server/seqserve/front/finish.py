"""Finish: from an instance's results to its prediction."""

from typing import cast

from seqserve.contract.generation import Output
from seqserve.front import metrics
from seqserve.front.instance import Instance
from seqserve.front.pipeline import Pipeline
from seqserve.front.stopping import cut
from seqserve.request.replies import (
    AnswerSegment,
    Candidate,
    Entity,
    Prediction,
    Predictions,
    Usage,
)


def predictions(pipeline: Pipeline) -> Predictions:
    refusal = pipeline.plan.dialect.refusal
    return Predictions(
        predictions=[
            refusal(one.error) if one.error else prediction(one) for one in pipeline.instances
        ]
    )


def prediction(instance: Instance) -> Prediction:
    """Its candidates are the outputs of all its jobs, in order. Each joins one of every piece's."""
    spelling, gaps = instance.plan.spelling, instance.gaps()
    by_piece = [
        [cut(output, spelling) for result in piece.results for output in result]
        for piece in instance.pieces
    ]
    candidates = [_joined(parts, gaps) for parts in zip(*by_piece, strict=True)] or [
        _joined((), gaps)
    ]
    tokens = sum(len(output.tokens) for own in by_piece for _, output in own)
    metrics.OUTPUT_TOKENS.inc(tokens)
    usage = Usage(input_tokens=instance.input_tokens, output_tokens=tokens)
    found = cast(Prediction, {**candidates[0], "entities": entities(instance), "usage": usage})
    if len(candidates) > 1:
        found["candidates"] = candidates
    if truncated := instance.truncated():
        found["truncated"] = truncated
    if instance.plan.handling.split != "off":
        found["segments"] = [
            AnswerSegment(
                start=piece.span[0],
                end=piece.span[1],
                answer=answer,
                finish_reason=output.finish_reason,
                logprob=output.logprob,
            )
            for piece, ((answer, output), *_) in zip(instance.pieces, by_piece, strict=True)
        ]
    if instance.unreadable:
        found["unreadable"] = instance.unreadable
    return found


def entities(instance: Instance) -> list[Entity]:
    name = instance.plan.gate.rules.utterance(instance.fields) or ""
    return [
        Entity(
            text=instance.fields[name][mention.start : mention.end],
            field=name,
            start=mention.start,
            end=mention.end,
            id=mention.id,
            title=mention.title,
            types=list(mention.types),
            probability=mention.probability,
        )
        for mention in instance.mentions
    ]


def _joined(parts: tuple[tuple[str, Output], ...], gaps: list[str]) -> Candidate:
    answers = [*(answer for answer, _ in parts), ""]
    is_cut = any(output.finish_reason == "length" for _, output in parts)
    return Candidate(
        answer="".join(gap + answer for gap, answer in zip(gaps, answers, strict=True)),
        finish_reason="length" if is_cut else "stop",
        logprob=sum((output.logprob for _, output in parts), 0.0),
        score={},
    )
