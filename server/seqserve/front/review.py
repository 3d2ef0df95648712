"""Reviews a segment's answers before they are final: it adds warnings, and applies a fallback."""

from seqserve.contract.generation import Output
from seqserve.front.planning.plan import Plan
from seqserve.front.state import InstanceState
from seqserve.port.segment import Answer, Segment
from seqserve.request.replies import Warning_


def review_answers(
    instance: InstanceState, segment: Segment, answers: list[Answer]
) -> list[Answer]:
    """Return the segment's final answers, and complete its warnings about the first."""
    plan, (first, *others) = instance.plan, answers
    if plan.dialect.improves_answers and not instance.forced_answers:
        segment.warnings = _output_warnings(plan, segment, first) + segment.warnings
    else:
        segment.warnings = []
    is_choice = instance.forced_answers and instance.target is None
    fallback, threshold = plan.answer_options.fallback, plan.answer_options.min_confidence or 0
    if is_choice and fallback is not None and _confidence(plan, first.output) < threshold:
        segment.unsure_answer = first.text
        return [Answer(fallback, first.output), *others]
    return answers


def _output_warnings(plan: Plan, segment: Segment, answer: Answer) -> list[Warning_]:
    warnings = []
    if answer.output.finish_reason == "length":
        warnings.append(segment.warning("cut", "The answer was cut at max_new_tokens."))
    if plan.gate.tokenizer.unknown_id in answer.output.tokens:
        if not plan.style.marks_unknown:
            message = "The answer lacks a character that the model cannot write."
            warnings.append(segment.warning("unwritable", message))
        elif "\N{REPLACEMENT CHARACTER}" in answer.text:  # else the handler has restored it
            message = "The model cannot write a character of the answer, so U+FFFD stands for it."
            warnings.append(segment.warning("unwritable", message))
    return warnings


def _confidence(plan: Plan, choice: Output) -> float:
    """Return the calibrated chance that a choice is right, or else its share among the choices."""
    share = choice.probability or 0
    score = plan.calibration.score(choice.logprobs, share) if plan.calibration else {}
    return score.get("is_correct", share)
