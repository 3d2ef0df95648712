"""N-gram drafts: guesses at the next tokens, from earlier output and from the job's own input.

Each guess has a kind, which describes its evidence: how long a context matched, how consistent that
context has been, and whether the input agrees. The table learns how often each kind is right, and
drafts a token only if that chance outweighs the cost of one more row in the step.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator

CONTEXT_LENGTHS = (8, 4, 2, 1)  # in tokens, longest first
LONGEST_CONTEXT = CONTEXT_LENGTHS[0]
MAX_CONTEXTS = 100_000
BYTES_PER_ENTRY = 200
MAX_DRAFT_TOKENS = 15
SMOOTHING = 0.02  # the weight of the latest guess in the hit rate of its kind
MIN_CHANCE = 0.15  # that a draft is right so far, for it to go on
# Drafts widen a step to at most this many times `free_rows`. A wider step is bound by arithmetic,
# and only takes more memory.
MAX_STEP_WIDTH = 4

Context = tuple[int, ...]
InputNgrams = dict[Context, int]  # the token that follows each token, and each pair, of an input


def index_input(ids: list[int]) -> InputNgrams:
    """Return the n-grams of an input. Where a context recurs, its first occurrence counts."""
    ngrams: InputNgrams = {}
    for position in range(len(ids) - 1, 0, -1):
        ngrams[(ids[position - 1],)] = ids[position]
        ngrams[tuple(ids[max(0, position - 2) : position])] = ids[position]
    return ngrams


class NgramTable:
    """Remembers which token usually follows each context, and how reliable such guesses are."""

    def __init__(self, free_rows: int, max_draft_tokens: int = MAX_DRAFT_TOKENS) -> None:
        """`free_rows` is the number of rows that cost as much as the fixed part of a step."""
        self._free_rows = free_rows
        self._max_draft_tokens = max_draft_tokens
        # For each context: its usual next token, by a running majority vote; that token's lead in
        # the vote; and how often the context was seen. The most recently seen context is last.
        self._contexts: dict[Context, tuple[int, int, int]] = {}
        # For each kind of guess: how often it is right, and how often it was tried.
        self._hit_rates: dict[Hashable, tuple[float, int]] = defaultdict(lambda: (0.0, 0))

    def __len__(self) -> int:
        return len(self._contexts)

    @property
    def size(self) -> int:
        """Roughly how many bytes the table takes."""
        return BYTES_PER_ENTRY * (len(self._contexts) + len(self._hit_rates) + 1)

    def is_worth_learning(self, rows: int) -> bool:
        """Return whether a step is so narrow that learning from a single answer repays its time."""
        return 2 * rows <= self._free_rows

    def draft(
        self, tokens: list[int], input_ngrams: InputNgrams, max_tokens: int, rows: int
    ) -> list[int]:
        """Return a draft to follow `tokens`, in a step that has `rows` rows without drafts."""
        if not self._contexts:
            return []
        min_chance = max(MIN_CHANCE, rows / (rows + self._free_rows))
        max_for_width = MAX_STEP_WIDTH * self._free_rows // rows - 1
        max_tokens = min(max_tokens, self._max_draft_tokens, max_for_width)
        context = tuple(tokens[-LONGEST_CONTEXT:])
        draft: list[int] = []
        chance = 1.0  # that the whole draft is accepted
        while len(draft) < max_tokens:
            best_token, best_rate = 0, 0.0
            for token, kind in self._guesses(context, input_ngrams):
                rate, _ = self._hit_rates[kind]
                if rate > best_rate:
                    best_token, best_rate = token, rate
            chance *= best_rate
            if chance < min_chance:
                break
            draft.append(best_token)
            context = (*context[1 - LONGEST_CONTEXT :], best_token)
        return draft

    def learn(self, tokens: list[int], input_ngrams: InputNgrams, first: int = 1) -> None:
        """Learn from `tokens[first:]`. Every guess is scored, whether or not it was drafted."""
        contexts, hit_rates = self._contexts, self._hit_rates
        for position in range(first, len(tokens)):
            context = tuple(tokens[max(0, position - LONGEST_CONTEXT) : position])
            actual = tokens[position]
            for token, kind in self._guesses(context, input_ngrams):
                rate, tries = hit_rates[kind]
                weight = max(SMOOTHING, 1 / (tries + 2))  # a plain mean, until there are many tries
                hit_rates[kind] = rate + weight * ((token == actual) - rate), tries + 1
            for suffix in {context[-length:] for length in CONTEXT_LENGTHS}:
                usual, lead, seen = contexts.pop(suffix, (actual, 0, 0))
                lead += 1 if usual == actual else -1
                contexts[suffix] = (usual, lead, seen + 1) if lead > 0 else (actual, 1, seen + 1)
        if len(contexts) > MAX_CONTEXTS:  # forget the oldest quarter
            self._contexts = dict(list(contexts.items())[MAX_CONTEXTS // 4 :])

    def _guesses(
        self, context: Context, input_ngrams: InputNgrams
    ) -> Iterator[tuple[int, Hashable]]:
        """Yield each guess at the token that follows `context`, with its kind."""
        input_token, input_match = input_ngrams.get(context[-2:]), 2
        if input_token is None:
            input_token, input_match = input_ngrams.get(context[-1:]), 1
        longest_match = 0
        for length in CONTEXT_LENGTHS:
            if entry := self._contexts.get(context[-length:]):
                token, lead, seen = entry
                input_agrees = None if input_token is None else input_token == token
                # The lead is capped, and its share is counted in quarters, to keep the kinds few.
                yield token, (length, min(lead, 3), 4 * lead // seen, input_agrees)
                if not longest_match:
                    longest_match = length
        if input_token is not None:
            yield input_token, (input_match, longest_match)
