"""Writes the model card, and says in words how much training helped. Neither quotes a row."""

from pathlib import Path
from typing import Any

import yaml

from seqserve.commands.evaluate.report import TITLES
from seqserve.commands.train.rows import TrainingData
from seqserve.contract.version import __version__


def main_measure(data: TrainingData, summary: dict[str, Any]) -> str:
    """Return the measure that suits the task. Free text, as in a summary, is seldom exact."""
    is_exact = data.labels or (not data.language_pair and summary["exact_match"] >= 20)
    return "exact_match" if is_exact else "chrf"


def verdict(data: TrainingData, summary: dict[str, Any]) -> str:
    """Return a sentence that says whether training helped."""
    name = main_measure(data, summary)
    change = summary["against"][name]
    before, after = change["before"], change["before"] + change["difference"]
    compared_rows = summary.get("compared_rows", summary["rows"])
    scores = (
        f"{TITLES[name]} on {compared_rows} held-out rows went from {before:.1f} to {after:.1f}"
    )
    if compared_rows < summary["rows"]:  # The base model was too slow to answer them all.
        scores += f", and is {summary[name]:.1f} on all {summary['rows']}"
    if change["difference"] <= 0:
        return f"Training did not help: {scores}."
    if not change["is_significant"]:
        return f"Training did not clearly help: {scores}. The change is within noise."
    return f"Training helped: {scores}."


def write_card(
    folder: Path,
    base: str,
    inputs: list[str],
    data: TrainingData,
    summary: dict[str, Any],
    report: dict[str, Any],
    notes: list[str],
) -> None:
    """Write README.md. `summary` is that of `evaluate`, and `report` is the training loop's."""
    metadata: dict[str, Any] = {"tags": ["seqserve"]}
    if Path(base).exists():
        base = Path(base).resolve().name
    else:
        metadata["base_model"] = base.partition("@")[0]
    task = "writes a text for each input"
    if data.labels:
        task = f"picks one of {len(data.labels)} labels"
    elif data.language_pair:
        task = "translates from {} to {}".format(*data.language_pair)
        metadata["language"] = list(data.language_pair)
    sources = ", ".join(f"`{Path(name).name}`" for name in inputs)
    lines = [
        f"---\n{yaml.safe_dump(metadata)}---\n",
        f"# {base}, fine-tuned\n",
        f"This model {task}. Serve it with `seqserve serve FOLDER`.\n",
        "## Training\n",
        f"seqserve {__version__} trained it on {len(data.training)} rows of {sources}, for "
        f"{report['epochs']:.1f} epochs in {report['seconds']:.0f} s on a "
        f"{'CPU' if report['device'] == 'cpu' else 'GPU'}, with AdamW at a peak rate of "
        f"{report['learning_rate']:.2g}. These are the weights of step {report['best_step']} of "
        f"{report['steps']}. The base model's licence applies, and it may repeat its rows.\n",
        "## Scores\n",
        f"{verdict(data, summary)} No text of those rows was trained on. Some of them were used "
        "to choose among the checkpoints.\n",
        f"| measure | before, on {summary.get('compared_rows', summary['rows'])} rows "
        f"| after, on {summary['rows']} rows | 95% interval |\n|---|---|---|---|",
    ]
    for name, (low, high) in summary["intervals"].items():
        before = summary["against"][name]["before"]
        lines.append(
            f"| {TITLES[name]} | {before:.1f} | {summary[name]:.1f} | {low:.1f} to {high:.1f} |"
        )
    lines += [f"\n{note}" for note in notes]
    (folder / "README.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
