"""What `seqserve evaluate` finds, as one object and as text."""

from typing import Any

import numpy as np

from seqserve.commands.evaluate import labels, measures, reliability
from seqserve.commands.evaluate.labelled import Example
from seqserve.commands.evaluate.measures import Floats, Measure

WORST = 5
_OF_ANSWERS = {
    "exact_match": measures.exact_match,
    "bleu": measures.bleu,
    "chrf": measures.chrf,
    "rouge_l": measures.rouge_l,
}
_NAMES = {"exact_match": "exact match", "bleu": "BLEU", "chrf": "chrF", "rouge_l": "ROUGE-L"}
_NAMES |= {"precision": "link precision", "recall": "link recall", "f1": "link F1"}


def summarise(examples: list[Example], earlier: list[Example] | None) -> dict[str, Any]:
    own = _measures(examples)
    resampled = {name: measure.resampled() for name, measure in own.items()}
    found: dict[str, Any] = {
        "rows": len(examples),
        "failed": sum("error" in e.line for e in examples),
    }
    found |= {name: float(measure.value) for name, measure in own.items()}
    found["intervals"] = {name: measures.interval(values) for name, values in resampled.items()}
    found |= labels.summarise(examples)
    if "chrf" in own:
        found["worst"] = _worst(examples, own["chrf"])
    if scored := confidence(examples):
        found["calibration"] = reliability.quality(*scored)
    if earlier:
        pairs = zip(examples, earlier, strict=True)
        found["against"] = {"changed": sum(now.answer != then.answer for now, then in pairs)}
        for name, then in _measures(earlier).items():
            if name in own:
                low, high = measures.interval(resampled[name] - then.resampled())
                found["against"][name] = {
                    "before": float(then.value),
                    "difference": float(own[name].value - then.value),
                    "interval": [low, high],
                    "is_significant": not low <= 0 <= high,
                }
    return found


def confidence(examples: list[Example]) -> tuple[Floats, Floats, Floats] | None:
    """`is_correct`, `logprob` and whether it was right, of the rows that have them."""
    scored = [e for e in examples if e.line.get("score") and e.target is not None]
    rows = [(e.line["score"]["is_correct"], e.line["logprob"], e.is_right) for e in scored]
    if not rows:
        return None
    chances, logprobs, right = np.array(rows, float).T
    return chances, logprobs, right


def as_text(found: dict[str, Any]) -> str:
    lines = [
        f"{found['rows']} rows, of which {found['failed']} failed. In brackets, 95% intervals."
    ]
    against = found.get("against", {})
    for name, (low, high) in found["intervals"].items():
        lines.append(f"  {_NAMES[name]:<15}{found[name]:6.1f}  ({low:.1f} to {high:.1f})")
        if then := against.get(name):
            verdict = "more than noise" if then["is_significant"] else "within noise"
            lines[-1] = (
                f"{lines[-1]:<42} was {then['before']:.1f}: {then['difference']:+.1f}, {verdict}"
            )
    if against:
        lines.append(f"{against['changed']} of {found['rows']} answers changed.")
    if "calibration" in found:
        lines.append(f"is_correct: {reliability.describe(found['calibration'])}.")
    lines += labels.as_lines(found)
    if found.get("worst"):
        lines.append("The worst rows, by chrF:")
    for one in found.get("worst", ()):
        lines.append(f"  line {one['row']}")
        lines += [f"    {key:<7}{one[key][:160]!r}" for key in ("input", "target", "answer")]
    return "\n".join(lines)


def _measures(examples: list[Example]) -> dict[str, Measure]:
    found = {}
    if examples[0].target is not None:
        answers, targets = [e.answer for e in examples], [e.target or "" for e in examples]
        found = {name: measure(answers, targets) for name, measure in _OF_ANSWERS.items()}
    labelled = [e for e in examples if e.ids is not None]
    if labelled and any("entities" in e.line for e in examples):
        linked = [{one["id"] for one in e.line.get("entities", ())} - {None} for e in labelled]
        found |= measures.linking(linked, [e.ids or set() for e in labelled])
    return found


def _worst(examples: list[Example], chrf: Measure) -> list[dict[str, Any]]:
    wrong = (number for number, example in enumerate(examples) if not example.is_right)
    worst = (examples[n] for n in sorted(wrong, key=lambda n: chrf.of_sums(chrf.rows[n]))[:WORST])
    return [
        {
            "row": e.row.line,
            "input": " ".join(map(str, e.instance.values())),
            "target": e.target,
            "answer": e.line.get("error", e.answer),
        }
        for e in worst
    ]
