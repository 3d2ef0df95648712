"""Builds the report of `seqserve evaluate`: the object that `--json` prints, and its text."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from seqserve.commands.evaluate import classification, measures, reliability
from seqserve.commands.evaluate.examples import Example
from seqserve.commands.evaluate.measures import Floats, Measure

WORST_ROW_COUNT = 5
_MAX_QUOTED_CHARS = 160
_ANSWER_MEASURES = {
    "exact_match": measures.exact_match,
    "bleu": measures.bleu,
    "chrf": measures.chrf,
    "rouge_l": measures.rouge_l,
}
TITLES = {
    "exact_match": "exact match",
    "bleu": "BLEU",
    "chrf": "chrF",
    "rouge_l": "ROUGE-L",
    "precision": "link precision",
    "recall": "link recall",
    "f1": "link F1",
}


class Confidences(NamedTuple):
    """Arrays with an element for each row that has both a target and `score.is_correct`."""

    probabilities: Floats  # `is_correct`
    logprobs: Floats
    is_right: Floats  # 0 or 1


def summarise(examples: list[Example], baseline: list[Example] | None) -> dict[str, Any]:
    """Return the report on the answered examples, and their comparison with any baseline.

    A baseline may answer only the first examples, and is then compared on those.
    """
    measured = _measure(examples)
    bootstraps = {name: measure.bootstrap() for name, measure in measured.items()}
    intervals = {name: measures.confidence_interval(scores) for name, scores in bootstraps.items()}
    summary: dict[str, Any] = {
        "rows": len(examples),
        "failed": sum(example.has_failed for example in examples),
        **{name: float(measure.value) for name, measure in measured.items()},
        "intervals": intervals,
        **classification.summarise(examples),
    }
    if "chrf" in measured:
        summary["worst"] = _worst_rows(examples, measured["chrf"])
    if scored := confidences(examples):
        summary["calibration"] = reliability.quality(
            scored.probabilities, scored.logprobs, scored.is_right
        )
    if baseline:
        if len(baseline) < len(examples):
            examples = examples[: len(baseline)]
            measured = _measure(examples)
            bootstraps = {name: measure.bootstrap() for name, measure in measured.items()}
            summary["compared_rows"] = len(baseline)
        pairs = zip(examples, baseline, strict=True)
        summary["against"] = {"changed": sum(new.answer != old.answer for new, old in pairs)}
        for name, old_measure in _measure(baseline).items():
            if name in measured:
                summary["against"][name] = _compare(measured[name], bootstraps[name], old_measure)
    return summary


def confidences(examples: list[Example]) -> Confidences | None:
    """Return how sure the model was of its answers, or None if it has no calibration."""
    rows = [
        (example.result["score"]["is_correct"], example.result["logprob"], example.is_right)
        for example in examples
        if example.result.get("score") and example.target is not None
    ]
    if not rows:
        return None
    probabilities, logprobs, is_right = np.array(rows, float).T
    return Confidences(probabilities, logprobs, is_right)


def _measure(examples: list[Example]) -> dict[str, Measure]:
    """Return every measure for which the examples have labels."""
    measured = {}
    if examples[0].target is not None:
        answers = [example.answer for example in examples]
        targets = [example.target or "" for example in examples]
        measured = {name: measure(answers, targets) for name, measure in _ANSWER_MEASURES.items()}
    linked_ids, target_ids = [], []
    for example in examples:
        if example.target_ids is not None:
            entities = example.result.get("entities", ())
            linked_ids.append({entity["id"] for entity in entities} - {None})
            target_ids.append(example.target_ids)
    if target_ids and any("entities" in example.result for example in examples):
        measured |= measures.linking(linked_ids, target_ids)
    return measured


def _compare(new: Measure, new_bootstrap: Floats, old: Measure) -> dict[str, Any]:
    """Return the change in a score, and by a paired bootstrap whether it is more than noise."""
    low, high = measures.confidence_interval(new_bootstrap - old.bootstrap())
    return {
        "before": float(old.value),
        "difference": float(new.value - old.value),
        "interval": [low, high],
        "is_significant": not low <= 0 <= high,
    }


def _worst_rows(examples: list[Example], chrf: Measure) -> list[dict[str, Any]]:
    wrong_indexes = [index for index, example in enumerate(examples) if not example.is_right]
    worst_indexes = sorted(wrong_indexes, key=chrf.row_score)[:WORST_ROW_COUNT]
    worst = [examples[index] for index in worst_indexes]
    return [
        {
            "row": example.row.line,
            "input": " ".join(map(str, example.instance.values())),
            "target": example.target,
            "answer": example.result.get("error", example.answer),
        }
        for example in worst
    ]


def as_text(summary: dict[str, Any]) -> str:
    """Return the result of `summarise` for a person to read."""
    return "\n".join(_text_lines(summary))


def _text_lines(summary: dict[str, Any]) -> Iterator[str]:
    rows = summary["rows"]
    yield f"{rows} rows, of which {summary['failed']} failed. In brackets, 95% intervals."
    comparisons = summary.get("against", {})
    compared_rows = summary.get("compared_rows", rows)
    for name, (low, high) in summary["intervals"].items():
        line = f"  {TITLES[name]:<15}{summary[name]:6.1f}  ({low:.1f} to {high:.1f})"
        if change := comparisons.get(name):
            verdict = "more than noise" if change["is_significant"] else "within noise"
            was = "was" if compared_rows == rows else f"on {compared_rows} of the rows, it was"
            difference = f"{change['difference']:+.1f}"
            line = f"{line:<42} {was} {change['before']:.1f}: {difference}, {verdict}"
        yield line
    if comparisons:
        yield f"{comparisons['changed']} of {compared_rows} answers changed."
    if "calibration" in summary:
        yield f"is_correct: {reliability.describe(summary['calibration'])}."
    if "labels" in summary:
        yield from classification.text_lines(summary)
    if summary.get("worst"):
        yield "The worst rows, by chrF:"
        for worst_row in summary["worst"]:
            yield f"  line {worst_row['row']}"
            for key in ("input", "target", "answer"):
                yield f"    {key:<7}{worst_row[key][:_MAX_QUOTED_CHARS]!r}"
