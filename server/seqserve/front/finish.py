"""Finish: from an instance's results to its prediction."""

from bisect import bisect_left, bisect_right
from dataclasses import replace
from itertools import accumulate
from typing import cast

from seqserve.contract.generation import Output, Top
from seqserve.front import metrics
from seqserve.front.instance import Answer, Instance
from seqserve.front.state import RequestState
from seqserve.request.context import current_stats
from seqserve.request.replies import (
    AnswerSegment,
    AnswerToken,
    Candidate,
    Entity,
    Prediction,
    Predictions,
    TopToken,
    Usage,
    Warning_,
    WordPair,
)
from seqserve.text.entity_markup import EntityMarkup
from seqserve.text.prompt import Prompt
from seqserve.text.stream_text import StreamText, end_of_stop

PLAIN = Prompt("{text}", EntityMarkup())
MAX_UNREADABLE_WARNINGS = 100  # `unreadable` has them all
_UNREADABLE = "The model cannot read this part of the input."


def predictions(state: RequestState) -> Predictions:
    refusal = state.plan.dialect.refusal
    found = [refusal(one.error) if one.error else prediction(one) for one in state.instances]
    for one, own in zip(state.instances, found, strict=True):
        if one.id is not None:
            own["id"] = one.id
    return Predictions(predictions=found)


def prediction(instance: Instance) -> Prediction:
    """Each of its candidates joins one answer of every piece."""
    by_candidate = list(zip(*(piece.answers for piece in instance.pieces), strict=True)) or [()]
    stopped = [_until_stop(instance, parts) for parts in by_candidate]
    candidates = [_joined(instance, text, parts) for text, parts in stopped]
    tokens = sum(len(answer.output.tokens) for _, parts in stopped for answer in parts)
    tokens += sum(len(piece.answers[0].output.tokens) for piece in instance.inner_pieces)
    count_output(tokens)
    usage = Usage(input_tokens=instance.input_tokens, output_tokens=tokens)
    found = cast(Prediction, {**candidates[0], "entities": entities(instance), "usage": usage})
    if len(candidates) > 1:
        found["candidates"] = candidates
    if unsure := next((piece.unsure for piece in instance.pieces), None):
        found["unsure_answer"] = unsure
    if truncated := instance.truncated():
        found["truncated"] = truncated
    _, used = stopped[0]
    if instance.has_segments:
        found["segments"] = [
            AnswerSegment(
                start=piece.sentence.start,
                end=piece.sentence.end,
                answer=answer,
                finish_reason=output.finish_reason,
                logprob=output.logprob,
            )
            for piece, (answer, output, _) in zip(instance.pieces, used, strict=False)
            if piece.sentence
        ]
    if instance.unreadable:
        found["unreadable"] = instance.unreadable
    if warned := warnings(instance, len(used)):
        found["warnings"] = warned
    if detected := instance.plan.task.detected:
        found["detected_language"] = detected
    if instance.plan.handling.alignment:
        _add_alignment(found, instance)
    return found


def _add_alignment(found: Prediction, instance: Instance) -> None:
    links = sorted(one for one in instance.joined().links if one.answer_end <= len(found["answer"]))
    found["alignment"] = [cast(WordPair, link._asdict()) for link in links]
    for entity in found["entities"]:
        first = bisect_right(links, entity["start"], key=lambda link: link.end)
        own = links[first : bisect_left(links, entity["end"], key=lambda link: link.start)]
        if own and entity["field"] == instance.aligned_field:
            entity["answer_start"] = min(link.answer_start for link in own)
            entity["answer_end"] = max(link.answer_end for link in own)


def warnings(instance: Instance, pieces: int) -> list[Warning_]:
    """Of its input, and of its first so many pieces. They are counted too."""
    found = [
        Warning_(code="unreadable", message=_UNREADABLE, start=one["start"], end=one["end"])
        for one in instance.unreadable[:MAX_UNREADABLE_WARNINGS]
        if instance.plan.dialect.warns
    ]
    told = (*instance.pieces[:pieces], *instance.inner_pieces)
    found += [warning for piece in told for warning in piece.warnings]
    for warning in found:
        metrics.WARNINGS.labels(current_stats().model, warning["code"]).inc()
        current_stats().warnings[warning["code"]] = None
    return found


def count_output(tokens: int) -> None:
    metrics.OUTPUT_TOKENS.labels(current_stats().model).inc(tokens)
    current_stats().output_tokens += tokens


def entities(instance: Instance) -> list[Entity]:
    name, found = instance.plan.gate.rules.utterance(instance.fields) or "", []
    for mention in instance.mentions:
        if instance.plan.handling.linked_only and not mention.id:
            continue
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
        if mention.catalog:
            entity["catalog"] = mention.catalog
        found.append(entity)
    return found


def top_tokens(top: Top, instance: Instance) -> list[TopToken]:
    piece = instance.plan.answers.detokenizer.piece
    return [TopToken(id=id_, text=piece(id_), logprob=logprob) for id_, logprob in top]


def _until_stop(instance: Instance, parts: tuple[Answer, ...]) -> tuple[str, tuple[Answer, ...]]:
    """Their joined text, and those of them that are in it."""
    texts = [
        gap + own
        for gap, own in zip(instance.gaps(), [*(one.text for one in parts), ""], strict=True)
    ]
    text = "".join(texts)
    if (
        instance.is_whole
        or (end := end_of_stop("", text, instance.plan.answers.detokenizer.stop)) is None
    ):
        return text, parts
    return text[:end], parts[: bisect_left(list(accumulate(map(len, texts))), end) + 1]


def _joined(instance: Instance, text: str, parts: tuple[Answer, ...]) -> Candidate:
    plan, outputs = instance.plan, [part.output for part in parts]
    logprobs = [logprob for output in outputs for logprob in output.logprobs]
    share = outputs[0].probability if outputs and instance.target is None else None
    found = Candidate(
        answer=text,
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
    plain = replace(instance.detokenizer(output), verbatim=None, rules=PLAIN)
    text, steps = StreamText(plain), output.steps()
    spelt = [t for n, s in enumerate(steps, 1) for t in text.add(s.id, s.logprob, n == len(steps))]
    found = [AnswerToken(id=t.id, text=t.text, logprob=t.logprob) for t in spelt]
    for token, top in zip(found, output.tops, strict=False):
        token["top"] = top_tokens(top, instance)
    return found
