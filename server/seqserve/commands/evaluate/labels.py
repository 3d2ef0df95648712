"""For a model that picks among `choices`: each label's scores, and what a threshold would buy."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from seqserve.commands.evaluate.labelled import Example

CONFUSIONS = 10
COVERAGES = (100, 90, 80, 70, 60, 50, 40, 30, 20, 10)  # percent


def summarise(examples: list[Example]) -> dict[str, Any]:
    """Empty for answers of any other kind."""
    if examples[0].target is None or not any("probability" in e.line for e in examples):
        return {}
    pairs = Counter((e.target or "", e.answer) for e in examples if "error" not in e.line)
    rows, picked = Counter(e.target or "" for e in examples), Counter[str]()
    for (_, answer), count in pairs.items():
        picked[answer] += count
    labels = {
        label: {
            "rows": rows[label],
            "picked": picked[label],
            "precision": 100 * pairs[label, label] / picked[label] if picked[label] else None,
            "recall": 100 * pairs[label, label] / rows[label] if rows[label] else None,
        }
        for label in sorted({*rows, *picked})
    }
    wrong = [{"target": t, "answer": a, "rows": n} for (t, a), n in pairs.most_common() if t != a]
    return {"labels": labels, "confusions": wrong[:CONFUSIONS], "coverage": list(_curve(examples))}


def _curve(examples: list[Example]) -> Iterator[dict[str, float]]:
    """By the model's own picks, whatever threshold was set. Each point is a `min_confidence`."""
    picks = [
        (
            e.line["score"].get("is_correct", e.line["probability"]),
            e.line.get("unsure_answer", e.answer) == e.target,
        )
        for e in examples
        if "probability" in e.line
    ]
    ranked = sorted((confidence for confidence, _ in picks), reverse=True)
    cuts = (ranked[max(1, len(ranked) * share // 100) - 1] for share in COVERAGES)
    for threshold in dict.fromkeys(int(cut * 1000) / 1000 for cut in cuts):
        kept = [is_right for confidence, is_right in picks if confidence >= threshold]
        yield {
            "min_confidence": threshold,
            "coverage": 100 * len(kept) / len(examples),
            "accuracy": 100 * sum(kept) / len(kept),
        }


def as_lines(found: dict[str, Any]) -> Iterator[str]:
    if "labels" not in found:
        return
    names = {label: repr(label)[1:-1][:60] for label in found["labels"]}
    width = max(map(len, [*names.values(), "label"]))
    yield f"  {'label':<{width}}  rows  picked  precision  recall"
    for label, own in found["labels"].items():
        precision, recall = (
            "-" if own[n] is None else f"{own[n]:.1f}" for n in ("precision", "recall")
        )
        yield f"  {names[label]:<{width}}{own['rows']:6}{own['picked']:8}{precision:>11}{recall:>8}"
    yield from ["The commonest confusions:"] * bool(found["confusions"])
    for one in found["confusions"]:
        yield f"  {one['rows']:5}  {names[one['target']]} -> {names[one['answer']]}"
    yield "Accuracy against coverage:"
    yield "  min_confidence  coverage  accuracy"
    for one in found["coverage"]:
        yield f"  {one['min_confidence']:14.3f}{one['coverage']:10.1f}{one['accuracy']:10.1f}"
