"""Finish: from an instance's results to its prediction."""

from typing import cast

from seqserve.front import metrics
from seqserve.front.pipeline import Instance, Pipeline
from seqserve.front.planner import Plan
from seqserve.request.replies import Candidate, Entity, Prediction, Predictions, Usage


def predictions(pipeline: Pipeline) -> Predictions:
    plan = pipeline.plan
    return Predictions(
        predictions=[
            plan.dialect.refusal(one.error) if one.error else prediction(plan, one)
            for one in pipeline.instances
        ]
    )


def prediction(plan: Plan, instance: Instance) -> Prediction:
    """Its candidates are the outputs of all its jobs, in order."""
    outputs = [output for result in instance.results for output in result]
    candidates = [
        Candidate(
            answer=plan.gate.rules.answer(plan.gate.tokenizer.decode(output.tokens)),
            finish_reason=output.finish_reason,
            logprob=output.logprob,
            score={},
        )
        for output in outputs
    ]
    tokens = sum(len(output.tokens) for output in outputs)
    metrics.OUTPUT_TOKENS.inc(tokens)
    usage = Usage(input_tokens=len(instance.input.ids), output_tokens=tokens)
    found = cast(
        Prediction, {**candidates[0], "entities": entities(plan, instance), "usage": usage}
    )
    if len(candidates) > 1:
        found["candidates"] = candidates
    if instance.input.truncated:
        found["truncated"] = instance.input.truncated
    return found


def entities(plan: Plan, instance: Instance) -> list[Entity]:
    name = plan.gate.rules.utterance(instance.fields) or ""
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
