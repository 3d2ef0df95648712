"""Gives a speculative draft to each search that follows a single sequence.

In a narrow step the int8 copy of the decoder drafts, if there is one. Otherwise a draft is text
that the job must produce anyway, or a guess from an n-gram table.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from seqserve.contract.lru import LruCache
from seqserve.stages.generate.drafts import int8_model, lookup
from seqserve.stages.generate.drafts.int8_model import AcceptanceRate, Int8DraftModel
from seqserve.stages.generate.drafts.lookup import InputNgrams, NgramTable
from seqserve.stages.generate.native.decoder import NativeDecoder
from seqserve.stages.generate.search.base import Search

HISTORY_BYTES = 64 << 20  # for the tables of all callers together


@dataclass
class _DraftState:
    """What one search's drafts are made from. Nothing in it comes from another caller."""

    caller: str
    input_ngrams: InputNgrams
    table: NgramTable
    acceptance: AcceptanceRate
    num_learnt: int = 1  # how many of the search's own tokens the table has seen


class Drafter:
    """Sets `Search.draft` before each step, and learns from what the model then produces."""

    def __init__(
        self,
        decoder: NativeDecoder,
        new_table: Callable[[], NgramTable],
        draft_model: Int8DraftModel | None,
        keeps_history: bool,
    ) -> None:
        """If `keeps_history` is true, a caller's jobs share one table, which outlasts them."""
        self._decoder = decoder
        self._new_table = new_table
        self._draft_model = draft_model
        self._keeps_history = keeps_history
        self._states: dict[Search, _DraftState] = {}  # of the searches that get drafts
        self._history = LruCache[str, tuple[NgramTable, AcceptanceRate]](HISTORY_BYTES)  # by caller

    def add(self, search: Search, caller: str) -> None:
        """Begin to draft for a search, unless it has several sequences or scores answers."""
        if search.size.sequences != 1 or search.is_scoring:
            return
        input_ngrams = {}
        if not search.decoding.do_sample:
            # A translator's two sides may have different vocabularies.
            ids = [token for token in search.input_ids if token < search.rules.vocabulary]
            input_ngrams = lookup.index_input(ids)
        table, acceptance = self._history.get(caller) or (self._new_table(), AcceptanceRate())
        if self._keeps_history:
            self._history.put(caller, (table, acceptance), table.size)
        self._states[search] = _DraftState(caller, input_ngrams, table, acceptance)

    def remove(self, search: Search) -> None:
        """Stop drafting for a search, if it had drafts."""
        self._states.pop(search, None)

    def propose(self, batch: Collection[Search], max_rows: int) -> None:
        """Set the drafts of the searches in a step, whose budget is `max_rows` rows."""
        searches = [search for search in batch if search in self._states]
        if not searches:
            return
        if not self._decoder.has_room(batch, int8_model.MAX_DRAFT_TOKENS * len(searches)):
            return  # no job is preempted for the sake of a guess
        rows = sum(search.rows for search in batch)
        if not self._keeps_history:
            for search in searches:
                self._learn_from_unfinished(search, rows)
        draft_model = self._draft_model
        if draft_model and len(searches) == len(batch) and draft_model.is_worthwhile(searches):
            acceptances = {search: self._states[search].acceptance for search in searches}
            draft_model.propose(acceptances, self._guess)
            return
        rows_per_search = max(0, max_rows - rows) // len(searches)
        for search in searches:
            tokens_left = search.decoding.max_new_tokens - len(search.sequences[0].tokens)
            search.draft = self._guess(search, min(rows_per_search, tokens_left), rows)

    def learn(self, search: Search, output_tokens: list[int]) -> None:
        """Add a finished output to its caller's history, if history is kept."""
        state = self._states.get(search)
        if state and self._keeps_history and not search.decoding.do_sample:
            state.table.learn([search.start_token, *output_tokens], state.input_ngrams)
            self._history.put(state.caller, (state.table, state.acceptance), state.table.size)

    def _learn_from_unfinished(self, search: Search, rows: int) -> None:
        state, tokens = self._states[search], search.sequences[0].tokens
        if state.table.is_worth_learning(rows) and not search.decoding.do_sample:
            state.table.learn(tokens, state.input_ngrams, state.num_learnt)
            state.num_learnt = len(tokens)

    def _guess(self, search: Search, max_tokens: int, rows: int) -> list[int]:
        """Return a draft that needs no model, for a step that has `rows` rows without drafts."""
        tokens, processors = search.sequences[0].tokens, search.processors
        forced = processors.forced_prefix[len(tokens) - 1 :]
        if not forced and processors.constraint:
            forced = processors.constraint.forced_tokens(tokens[1:])
        if forced:
            return forced[: min(max_tokens, lookup.MAX_DRAFT_TOKENS)]
        if search.decoding.do_sample:
            return []
        state = self._states[search]
        return state.table.draft(tokens, state.input_ngrams, max_tokens, rows)
