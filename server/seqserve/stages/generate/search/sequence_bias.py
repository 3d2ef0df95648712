"""transformers' `sequence_bias` and `bad_words_ids`, which both act on the end of a token run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence


class SequenceBias:
    """Runs of tokens, each of which gives its last token a bias once the others are produced."""

    def __init__(self, biases: Iterable[tuple[Sequence[int], float]]) -> None:
        self.last_tokens: set[int] = set()
        self._biases_by_prefix: dict[tuple[int, ...], dict[int, float]] = defaultdict(dict)
        for (*prefix, last_token), bias in biases:
            self._biases_by_prefix[tuple(prefix)][last_token] = bias
            self.last_tokens.add(last_token)
        self._prefix_lengths = sorted({len(prefix) for prefix in self._biases_by_prefix})

    def after(self, tokens: list[int]) -> dict[int, float]:
        """Return each token that would complete a run after `tokens`, with its summed bias."""
        biases: dict[int, float] = {}
        for length in self._prefix_lengths:
            if length < len(tokens):  # as in transformers, the start token begins no run
                prefix = tuple(tokens[len(tokens) - length :])
                for token, bias in self._biases_by_prefix.get(prefix, {}).items():
                    biases[token] = biases.get(token, 0.0) + bias
        return biases


def bad_words(bad_words_ids: Iterable[Sequence[int]], end_tokens: list[int]) -> SequenceBias:
    """Return the runs to ban, each with a bias of 0 that is never read.

    As in transformers, an end token cannot be banned by itself.
    """
    return SequenceBias(
        (run, 0.0) for run in bad_words_ids if len(run) > 1 or run[0] not in end_tokens
    )
