"""Finish: from an instance's results to its prediction."""

from dataclasses import replace
from typing import cast

from seqserve.contract.generation import Output, Top
from seqserve.front import metrics
from seqserve.front.instance import Instance
from seqserve.front.pipeline import Pipeline
from seqserve.front.stopping import cut
from seqserve.request.notes import current_notes
from seqserve.request.replies import (
    AnswerSegment,
    AnswerToken,
    Candidate,
    Entity,
    Prediction,
    Predictions,
    TopToken,
    Usage,
)
from seqserve.text.markup import Markup
from seqserve.text.prompt import Prompt
from seqserve.text.stream_text import StreamText

PLAIN = Prompt("{text}", Markup())


def predictions(pipeline: Pipeline) -> Predictions:
    refusal = pipeline.plan.dialect.refusal
    found = [refusal(one.error) if one.error else prediction(one) for one in pipeline.instances]
    for one, own in zip(pipeline.instances, found, strict=True):
        if one.id is not None:
            own["id"] = one.id
    return Predictions(predictions=found)


def prediction(instance: Instance) -> Prediction:
    """Its candidates are the outputs of all its jobs, in order. Each joins one of every piece's."""
    by_piece = [
        [cut(output, instance.spelling(output)) for result in piece.results for output in result]
        for piece in instance.pieces
    ]
    by_candidate = list(zip(*by_piece, strict=True)) or [()]
    candidates = [_joined(instance, parts) for parts in by_candidate]
    tokens = sum(len(output.tokens) for own in by_piece for _, output in own)
    count_output(tokens)
    usage = Usage(input_tokens=instance.input_tokens, output_tokens=tokens)
    found = cast(Prediction, {**candidates[0], "entities": entities(instance), "usage": usage})
    if len(candidates) > 1:
        found["candidates"] = candidates
    if truncated := instance.truncated():
        found["truncated"] = truncated
    if instance.plan.handling.split != "off" and not instance.plan.handling.entities_only:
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


def count_output(tokens: int) -> None:
    metrics.OUTPUT_TOKENS.inc(tokens)
    current_notes().output_tokens += tokens


def entities(instance: Instance) -> list[Entity]:
    name, found = instance.plan.gate.rules.utterance(instance.fields) or "", []
    for mention in instance.mentions:
        entity = Entity(
            text=instance.fields[name][mention.start : mention.end],
            field=name,
            start=mention.start,
            end=mention.end,
            id=mention.id,
            title=mention.title,
            types=list(mention.types),
            probability=mention.probability,
        )
        if mention.fields:
            entity["fields"] = dict(mention.fields)
        found.append(entity)
    return found


def top_tokens(top: Top, instance: Instance) -> list[TopToken]:
    piece = instance.plan.answers.spelling.piece
    return [TopToken(id=id_, text=piece(id_), logprob=logprob) for id_, logprob in top]


def _joined(instance: Instance, parts: tuple[tuple[str, Output], ...]) -> Candidate:
    plan, outputs = instance.plan, [output for _, output in parts]
    answers = [*(answer for answer, _ in parts), ""]
    logprobs = [logprob for output in outputs for logprob in output.logprobs]
    share = outputs[0].probability if outputs and instance.target is None else None
    found = Candidate(
        answer="".join(gap + answer for gap, answer in zip(instance.gaps(), answers, strict=True)),
        finish_reason="length" if any(one.finish_reason == "length" for one in outputs) else "stop",
        logprob=sum(logprobs, 0.0),
        score=plan.calibration.score(logprobs, share)
        if plan.calibration and outputs and instance.target is None
        else {},
    )
    if share is not None:
        found["probability"] = share
    if plan.handling.details or plan.answers.passes[0].top_n_tokens:
        found["tokens"] = [token for output in outputs for token in _tokens(instance, output)]
    return found


def _tokens(instance: Instance, output: Output) -> list[AnswerToken]:
    """Their texts join to what the model wrote."""
    plain = replace(instance.spelling(output), verbatim=None, rules=PLAIN)
    text, steps = StreamText(plain), output.steps()
    spelt = [t for n, s in enumerate(steps, 1) for t in text.add(s.id, s.logprob, n == len(steps))]
    found = [AnswerToken(id=t.id, text=t.text, logprob=t.logprob) for t in spelt]
    for token, top in zip(found, output.tops, strict=False):
        token["top"] = top_tokens(top, instance)
    return found
