"""Exact match, BLEU, chrF, ROUGE-L and the scores of entity linking, each from 0 to 100.

Every measure is a function of statistics that are summed over the rows. A bootstrap can therefore
resample the rows a thousand times without scoring any text again.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import regex
import sacrebleu
from numpy.typing import NDArray

Floats = NDArray[np.float64]

BOOTSTRAP_SAMPLES = 1000
_UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
# A word is one character of a script that has no spaces, or a run of other letters and digits. On
# ASCII these are rouge-score's own words, but its tokenizer would drop every other letter.
_WORD = regex.compile(
    rf"(?V1)[{_UNSPACED_SCRIPTS}]|[\p{{L}}\p{{M}}\p{{N}}--[{_UNSPACED_SCRIPTS}]]+"
)


@dataclass(frozen=True)
class Measure:
    """Each row's statistics, and the function that makes a score of their sums."""

    statistics: Floats  # [rows, statistics]
    score_of_sums: Callable[[Floats], float]

    @property
    def value(self) -> float:
        """The score of all the rows together."""
        return self.score_of_sums(self.statistics.sum(axis=0))

    def row_score(self, index: int) -> float:
        """Return the score of one row alone."""
        return self.score_of_sums(self.statistics[index])

    def bootstrap(self) -> Floats:
        """Return the score of each bootstrap sample.

        Measures with the same number of rows draw the same samples, so their scores can be paired.
        """
        samples = _bootstrap_counts(len(self.statistics))
        return np.array([self.score_of_sums(counts @ self.statistics) for counts in samples])


def exact_match(answers: Sequence[str], targets: Sequence[str]) -> Measure:
    """Measure the share of answers that equal their target."""
    return _mean([answer == target for answer, target in zip(answers, targets, strict=True)])


def bleu(answers: Sequence[str], targets: Sequence[str]) -> Measure:
    """Measure corpus BLEU, as sacreBLEU computes it by default."""
    # `force` only silences a warning about text that looks tokenized.
    return _sacrebleu_measure(sacrebleu.BLEU(force=True), answers, targets)


def chrf(answers: Sequence[str], targets: Sequence[str]) -> Measure:
    """Measure corpus chrF, as sacreBLEU computes it by default."""
    return _sacrebleu_measure(sacrebleu.CHRF(), answers, targets)


def rouge_l(answers: Sequence[str], targets: Sequence[str]) -> Measure:
    """Measure the mean F-score of ROUGE-L, on words of any script."""
    from rouge_score.rouge_scorer import RougeScorer

    tokenizer = SimpleNamespace(tokenize=lambda text: _WORD.findall(text.lower()))
    scorer = RougeScorer(["rougeL"], tokenizer=tokenizer)
    pairs = zip(answers, targets, strict=True)
    return _mean([scorer.score(target, answer)["rougeL"].fmeasure for answer, target in pairs])


def linking(linked_ids: Sequence[set[str]], target_ids: Sequence[set[str]]) -> dict[str, Measure]:
    """Measure the micro-averaged `precision`, `recall` and `f1` of each row's set of entity ids."""
    pairs = zip(linked_ids, target_ids, strict=True)
    counts = [(len(linked & targets), len(linked), len(targets)) for linked, targets in pairs]
    statistics = np.array(counts, float)

    def precision(sums: Floats) -> float:
        correct, linked, _ = sums
        return float(100 * correct / max(1, linked))

    def recall(sums: Floats) -> float:
        correct, _, targets = sums
        return float(100 * correct / max(1, targets))

    def f1(sums: Floats) -> float:
        correct, linked, targets = sums
        return float(200 * correct / max(1, linked + targets))

    return {
        "precision": Measure(statistics, precision),
        "recall": Measure(statistics, recall),
        "f1": Measure(statistics, f1),
    }


def confidence_interval(bootstrap_scores: Floats) -> list[float]:
    """Return the bounds of the middle 95% of the scores."""
    return [float(bound) for bound in np.percentile(bootstrap_scores, [2.5, 97.5])]


def _mean(values: Sequence[float]) -> Measure:
    statistics = np.array([(value, 1) for value in values], float)  # They sum to a total and count.
    return Measure(statistics, lambda sums: 100 * sums[0] / sums[1])


def _sacrebleu_measure(metric: Any, answers: Sequence[str], targets: Sequence[str]) -> Measure:
    statistics = np.array(metric._extract_corpus_statistics(answers, [targets]), float)
    return Measure(statistics, lambda sums: metric._compute_score_from_stats(sums.tolist()).score)


def _bootstrap_counts(rows: int) -> Iterator[Floats]:
    """Yield, for each sample, how many times each row was drawn."""
    rng = np.random.default_rng(0)
    for _ in range(BOOTSTRAP_SAMPLES):
        yield np.bincount(rng.integers(rows, size=rows), minlength=rows).astype(float)
