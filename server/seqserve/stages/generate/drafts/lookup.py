"""Guesses an output's next tokens from what has been written and from its input. No tensors."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

ORDERS = (8, 4, 2, 1)  # tokens of context
MAX_CONTEXTS = 100_000
CONTEXT_BYTES = 200
MAX_TOKENS = 15
MEMORY = 0.02  # the weight of the latest guess in its kind's rate
MIN_CHANCE = 0.15
# In `free_rows`. A step that is any wider is bound by arithmetic, and only takes more memory.
WIDEST_STEP = 4

Guess = tuple[int, Hashable]  # a token, and the kind of evidence for it
Copies = dict[tuple[int, ...], int]


def copies(ids: list[int]) -> Copies:
    """For each token of an input, and each pair, the one that follows it."""
    found: Copies = {}
    for at in range(len(ids) - 1, 0, -1):
        found[ids[at - 1],] = found[tuple(ids[max(0, at - 2) : at])] = ids[at]
    return found


class Lookup:
    def __init__(self, free_rows: int, most_tokens: int = MAX_TOKENS) -> None:
        """`free_rows` is how many rows cost as much as the fixed part of a step."""
        self._free_rows = free_rows
        self._most_tokens = most_tokens
        # A context's usual next token, its lead over the others, and the times it was seen.
        self._table: dict[tuple[int, ...], tuple[int, int, int]] = {}
        self._rates: dict[Hashable, tuple[float, int]] = defaultdict(lambda: (0.0, 0))

    def __len__(self) -> int:
        return len(self._table)

    @property
    def size(self) -> int:
        """In bytes, roughly."""
        return CONTEXT_BYTES * (len(self._table) + len(self._rates) + 1)

    def pays(self, rows: int) -> bool:
        """Whether a step is so narrow that one answer's guesses repay learning from it."""
        return 2 * rows <= self._free_rows

    def draft(self, tokens: list[int], source: Copies, room: int, rows: int) -> list[int]:
        """A token is drafted if its chance of being accepted outweighs the cost of its row."""
        if not self._table:
            return []
        least = max(MIN_CHANCE, rows / (rows + self._free_rows))
        room = min(room, self._most_tokens, WIDEST_STEP * self._free_rows // rows - 1)
        context = tuple(tokens[-ORDERS[0] :])
        draft: list[int] = []
        chance = 1.0
        while len(draft) < room:
            best, rate = 0, 0.0
            for token, kind in self._guesses(context, source):
                if self._rates[kind][0] > rate:
                    best, rate = token, self._rates[kind][0]
            chance *= rate
            if chance < least:
                break
            draft.append(best)
            context = (*context[1 - ORDERS[0] :], best)
        return draft

    def learn(self, tokens: list[int], source: Copies, first: int = 1) -> None:
        """Every kind of guess is scored on an output, whether or not it was drafted."""
        table, rates = self._table, self._rates
        for at in range(first, len(tokens)):
            context, actual = tuple(tokens[max(0, at - ORDERS[0]) : at]), tokens[at]
            for token, kind in self._guesses(context, source):
                rate, tries = rates[kind]
                weight = max(MEMORY, 1 / (tries + 2))
                rates[kind] = rate + weight * ((token == actual) - rate), tries + 1
            for key in {context[-order:] for order in ORDERS}:
                usual, lead, seen = table.pop(key, (actual, 0, 0))  # the newest are kept last
                lead += 1 if usual == actual else -1
                table[key] = (usual, lead, seen + 1) if lead > 0 else (actual, 1, seen + 1)
        if len(table) > MAX_CONTEXTS:
            self._table = dict(list(table.items())[MAX_CONTEXTS // 4 :])

    def _guesses(self, context: tuple[int, ...], source: Copies) -> Iterator[Guess]:
        copied, copy_order = source.get(context[-2:]), 2
        if copied is None:
            copied, copy_order = source.get(context[-1:]), 1
        matched = 0
        for order in ORDERS:
            if entry := self._table.get(context[-order:]):
                token, lead, seen = entry
                agrees = None if copied is None else copied == token
                yield token, (order, min(lead, 3), 4 * lead // seen, agrees)
                matched = matched or order
        if copied is not None:
            yield copied, (copy_order, matched)
