"""The pipeline's last step: an instance's answers are joined into its prediction."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import cast

from seqserve.contract.generation import Output, TopLogprobs
from seqserve.front import metrics
from seqserve.front.state import InstanceState, RequestState
from seqserve.port.segment import Answer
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
)
from seqserve.text.entity_markup import EntityMarkup
from seqserve.text.prompt import Prompt
from seqserve.text.stream_text import StreamText, end_of_stop

MAX_UNREADABLE_WARNINGS = 100  # a prediction's `unreadable` lists them all
_UNREADABLE = "The model cannot read this part of the input."
_NO_REWRITING = Prompt("{text}", EntityMarkup())


def finish(state: RequestState) -> Predictions:
    """Return the reply: for each instance its prediction, or the refusal that stands in for one."""
    replies = []
    for instance in state.instances:
        error = instance.error
        # After a pivot, the answers are those of the model that now has the ticket.
        model = state.ticket.model
        reply = state.plan.dialect.refusal(error) if error else _prediction(instance, model)
        if instance.id is not None:
            reply["id"] = instance.id
        replies.append(reply)
    return Predictions(predictions=replies)


def _prediction(instance: InstanceState, model: str) -> Prediction:
    handler = instance.handler
    # A candidate is made of one answer of every segment. With no segments there is still one.
    by_candidate = list(zip(*(segment.answers for segment in handler.segments), strict=True)) or [
        ()
    ]
    joined = [_join_until_stop(instance, answers) for answers in by_candidate]
    candidates = [_candidate(instance, text, answers) for text, answers in joined]
    _, first_answers = joined[0]

    counted = [answer for _, answers in joined for answer in answers]
    counted += [segment.answers[0] for segment in handler.inner_segments]
    output_tokens = sum(len(answer.output.tokens) for answer in counted)
    record_output_tokens(model, output_tokens)
    usage = Usage(input_tokens=handler.input_tokens, output_tokens=output_tokens)

    prediction = cast(Prediction, {**candidates[0], "entities": entities(instance), "usage": usage})
    if instance.redaction:
        prediction.update(cast(Prediction, instance.redaction.reply_keys()))
    if len(candidates) > 1:
        prediction["candidates"] = candidates
    if handler.segments and (unsure_answer := handler.segments[0].unsure_answer):
        prediction["unsure_answer"] = unsure_answer
    if truncated := handler.truncated():
        prediction["truncated"] = truncated
    if handler.reports_segments:
        prediction["segments"] = _answer_segments(instance, first_answers)
    if instance.unreadable:
        prediction["unreadable"] = instance.unreadable
    if warnings := collect_warnings(instance, len(first_answers)):
        record_warnings(warnings)
        prediction["warnings"] = warnings
    handler.add_to_prediction(prediction)
    return prediction


def entities(instance: InstanceState) -> list[Entity]:
    """Return the instance's mentions as a reply gives them."""
    fields = instance.handler.fields
    field = instance.plan.gate.rules.utterance(fields) or ""
    reported = []
    for mention in instance.mentions:
        if instance.plan.options.linked_only and not mention.id:
            continue
        entity = Entity(
            text=fields[field][mention.start : mention.end],
            field=field,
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
        reported.append(entity)
    return reported


def collect_warnings(instance: InstanceState, segment_count: int) -> list[Warning_]:
    """Return the warnings about the input, and about the answers of the first segments."""
    warnings = []
    if instance.plan.dialect.improves_answers:
        for stretch in instance.unreadable[:MAX_UNREADABLE_WARNINGS]:
            start, end = stretch["start"], stretch["end"]
            warnings.append(Warning_(code="unreadable", message=_UNREADABLE, start=start, end=end))
    handler = instance.handler
    if instance.plan.dialect.improves_answers and (dropped := sum(handler.truncated().values())):
        message = f"{dropped} tokens of the input were dropped, as it was over the limit."
        warnings.append(Warning_(code="truncated", message=message))
    warnings += handler.warnings
    for segment in (*handler.segments[:segment_count], *handler.inner_segments):
        warnings += segment.warnings
    return warnings


def record_warnings(warnings: list[Warning_]) -> None:
    """Count the warnings that a caller gets in the metrics, and note their codes for the header."""
    stats = current_stats()
    for warning in warnings:
        metrics.WARNINGS.labels(stats.model, warning["code"]).inc()
        stats.warnings[warning["code"]] = None


def record_output_tokens(model: str, tokens: int) -> None:
    """Count tokens that a model wrote in the metrics and in the request's log line."""
    metrics.OUTPUT_TOKENS.labels(model).inc(tokens)
    current_stats().output_tokens[model] += tokens


def top_tokens(instance: InstanceState, top: TopLogprobs) -> list[TopToken]:
    """Return the likeliest tokens at one place of an answer, each with its text."""
    spell = instance.plan.answers.detokenizer.token_text
    return [TopToken(id=token, text=spell(token), logprob=logprob) for token, logprob in top]


def _join_until_stop(
    instance: InstanceState, answers: Sequence[Answer]
) -> tuple[str, Sequence[Answer]]:
    """Return one candidate's text up to any stop string, and the answers that are in it."""
    answer_texts = [*(answer.text for answer in answers), ""]
    parts = [gap + text for gap, text in zip(instance.handler.gaps(), answer_texts, strict=True)]
    text, stops = "".join(parts), instance.plan.answers.detokenizer.stop
    if not stops or instance.handler.is_whole:  # a whole answer was cut when it was generated
        return text, answers
    end = end_of_stop("", text, stops)
    if end is None:
        return text, answers
    last_part = bisect_left(list(accumulate(map(len, parts))), end)
    return text[:end], answers[: last_part + 1]


def _candidate(instance: InstanceState, text: str, answers: Sequence[Answer]) -> Candidate:
    plan, outputs = instance.plan, [answer.output for answer in answers]
    logprobs = [logprob for output in outputs for logprob in output.logprobs]
    was_cut = any(output.finish_reason == "length" for output in outputs)
    restorer = instance.restorer()
    candidate = Candidate(
        answer=restorer.restore(text) if restorer else text,
        finish_reason="length" if was_cut else "stop",
        logprob=sum(logprobs, 0.0),
        score={},
    )
    if outputs and instance.target is None:  # a target is the caller's answer, and not the model's
        share = outputs[0].probability
        if plan.calibration:
            candidate["score"] = plan.calibration.score(logprobs, share)
        if share is not None:
            candidate["probability"] = share
    if plan.answer_options.details or plan.answers.passes[0].top_n_tokens:
        candidate["tokens"] = [token for output in outputs for token in _tokens(instance, output)]
    return candidate


def _answer_segments(instance: InstanceState, answers: Sequence[Answer]) -> list[AnswerSegment]:
    return [
        AnswerSegment(
            start=segment.span[0],
            end=segment.span[1],
            answer=answer.text,
            finish_reason=answer.output.finish_reason,
            logprob=answer.output.logprob,
        )
        for segment, answer in zip(instance.handler.segments, answers, strict=False)
        if segment.span
    ]


def _tokens(instance: InstanceState, output: Output) -> list[AnswerToken]:
    """Return an output's tokens. Their texts join to what the model wrote, before any rewriting."""
    stream = StreamText(replace(instance.detokenizer(output), verbatim=None, rules=_NO_REWRITING))
    tokens = []
    for count, step in enumerate(output.as_new_tokens(), 1):
        for token in stream.add(step.id, step.logprob, count == len(output.tokens)):
            tokens.append(AnswerToken(id=token.id, text=token.text, logprob=token.logprob))
    for answer_token, top in zip(tokens, output.tops, strict=False):
        answer_token["top"] = top_tokens(instance, top)
    return tokens
