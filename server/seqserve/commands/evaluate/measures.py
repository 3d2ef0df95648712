"""Scores from 0 to 100, each a function of sums over the rows, so that rows can be resampled."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import regex
import sacrebleu
from numpy.typing import NDArray

Floats = NDArray[np.float64]

RESAMPLES = 1000
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
# On ASCII these are rouge-score's own words. It would drop every other letter.
_WORD = regex.compile(rf"(?V1)[{_UNSPACED}]|[\p{{L}}\p{{M}}\p{{N}}--[{_UNSPACED}]]+")


@dataclass(frozen=True)
class Measure:
    rows: Floats  # [rows, statistics]
    of_sums: Callable[[Floats], float]

    @property
    def value(self) -> float:
        return self.of_sums(self.rows.sum(axis=0))

    def resampled(self) -> Floats:
        """Every measure of as many rows draws the same ones, so two can be paired."""
        return np.array([self.of_sums(counts @ self.rows) for counts in _draws(len(self.rows))])


def exact_match(answers: Sequence[str], targets: Sequence[str]) -> Measure:
    return _mean([answer == target for answer, target in zip(answers, targets, strict=True)])


def bleu(answers: Sequence[str], targets: Sequence[str]) -> Measure:
    return _sacre(sacrebleu.BLEU(force=True), answers, targets)


def chrf(answers: Sequence[str], targets: Sequence[str]) -> Measure:
    return _sacre(sacrebleu.CHRF(), answers, targets)


def rouge_l(answers: Sequence[str], targets: Sequence[str]) -> Measure:
    from rouge_score.rouge_scorer import RougeScorer

    words = SimpleNamespace(tokenize=lambda text: _WORD.findall(text.lower()))
    score = RougeScorer(["rougeL"], tokenizer=words).score
    return _mean([score(t, a)["rougeL"].fmeasure for a, t in zip(answers, targets, strict=True)])


def linking(found: Sequence[set[str]], wanted: Sequence[set[str]]) -> dict[str, Measure]:
    """On each text's set of ids."""
    rows = np.array(
        [(len(a & b), len(a), len(b)) for a, b in zip(found, wanted, strict=True)], float
    )
    return {
        "precision": Measure(rows, lambda sums: 100 * sums[0] / max(1, sums[1])),
        "recall": Measure(rows, lambda sums: 100 * sums[0] / max(1, sums[2])),
        "f1": Measure(rows, lambda sums: 200 * sums[0] / max(1, sums[1] + sums[2])),
    }


def interval(resampled: Floats) -> list[float]:
    """The middle 95%."""
    return [float(bound) for bound in np.percentile(resampled, [2.5, 97.5])]


def _mean(values: Sequence[float]) -> Measure:
    rows = np.array([(value, 1) for value in values], float)
    return Measure(rows, lambda sums: 100 * sums[0] / sums[1])


def _sacre(metric: Any, answers: Sequence[str], targets: Sequence[str]) -> Measure:
    rows = np.array(metric._extract_corpus_statistics(answers, [targets]), float)
    return Measure(rows, lambda sums: metric._compute_score_from_stats(sums.tolist()).score)


def _draws(rows: int) -> Iterator[Floats]:
    rng = np.random.default_rng(0)
    for _ in range(RESAMPLES):
        yield np.bincount(rng.integers(rows, size=rows), minlength=rows).astype(float)
