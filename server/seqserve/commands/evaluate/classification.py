"""The part of the report for a model that picks a label among `choices`.

It has each label's precision and recall, the commonest confusions, and the accuracy that each
`min_confidence` would give on the rows that it keeps.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from seqserve.commands.evaluate.examples import Example

MAX_CONFUSIONS = 10
COVERAGE_PERCENTS = (100, 90, 80, 70, 60, 50, 40, 30, 20, 10)
_MAX_LABEL_CHARS = 60


def summarise(examples: list[Example]) -> dict[str, Any]:
    """Return the report's `labels`, `confusions` and `coverage`, or nothing for free text."""
    has_choices = any("probability" in example.result for example in examples)
    if examples[0].target is None or not has_choices:
        return {}
    answered = [example for example in examples if not example.has_failed]
    pair_counts = Counter((example.target or "", example.answer) for example in answered)
    target_counts = Counter(example.target or "" for example in examples)
    answer_counts = Counter(example.answer for example in answered)
    labels = {
        label: {
            "rows": target_counts[label],
            "picked": answer_counts[label],
            "precision": _percent(pair_counts[label, label], answer_counts[label]),
            "recall": _percent(pair_counts[label, label], target_counts[label]),
        }
        for label in sorted({*target_counts, *answer_counts})
    }
    confusions = [
        {"target": target, "answer": answer, "rows": count}
        for (target, answer), count in pair_counts.most_common()
        if target != answer
    ]
    return {
        "labels": labels,
        "confusions": confusions[:MAX_CONFUSIONS],
        "coverage": list(_coverage_curve(examples)),
    }


def _percent(part: int, whole: int) -> float | None:
    return 100 * part / whole if whole else None


def _coverage_curve(examples: list[Example]) -> Iterator[dict[str, float]]:
    """Yield the coverage and accuracy at thresholds that keep about 100%, 90%... of the rows.

    The model's own picks are judged, even where this run's threshold replaced one by the fallback.
    """
    picks = []
    for example in examples:
        result = example.result
        if "probability" in result:
            confidence = result["score"].get("is_correct", result["probability"])
            is_right = result.get("unsure_answer", example.answer) == example.target
            picks.append((confidence, is_right))
    confidences = sorted((confidence for confidence, _ in picks), reverse=True)
    thresholds = []
    for percent in COVERAGE_PERCENTS:
        kept_count = max(1, len(picks) * percent // 100)
        # Round down to the three decimals that are printed, so that the last kept row still passes.
        thresholds.append(int(confidences[kept_count - 1] * 1000) / 1000)
    for threshold in dict.fromkeys(thresholds):
        kept = [is_right for confidence, is_right in picks if confidence >= threshold]
        yield {
            "min_confidence": threshold,
            "coverage": 100 * len(kept) / len(examples),
            "accuracy": 100 * sum(kept) / len(kept),
        }


def text_lines(summary: dict[str, Any]) -> Iterator[str]:
    """Yield the lines of the text report for a summary that has `labels`."""
    # `repr` escapes a line break, and any other character that would break the table.
    names = {label: repr(label)[1:-1][:_MAX_LABEL_CHARS] for label in summary["labels"]}
    width = max(map(len, [*names.values(), "label"]))
    yield f"  {'label':<{width}}  rows  picked  precision  recall"
    for label, scores in summary["labels"].items():
        yield (
            f"  {names[label]:<{width}}{scores['rows']:6}{scores['picked']:8}"
            f"{_format_percent(scores['precision']):>11}{_format_percent(scores['recall']):>8}"
        )
    if summary["confusions"]:
        yield "The commonest confusions:"
    for confusion in summary["confusions"]:
        target, answer = names[confusion["target"]], names[confusion["answer"]]
        yield f"  {confusion['rows']:5}  {target} -> {answer}"
    yield "Accuracy against coverage:"
    yield "  min_confidence  coverage  accuracy"
    for point in summary["coverage"]:
        yield f"  {point['min_confidence']:14.3f}{point['coverage']:10.1f}{point['accuracy']:10.1f}"


def _format_percent(percent: float | None) -> str:
    return "-" if percent is None else f"{percent:.1f}"
