"""Speculative decoding: gives drafts to the searches that follow one sequence."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from seqserve.contract.lru import Lru
from seqserve.stages.generate.drafts import lookup
from seqserve.stages.generate.drafts.int8_model import Int8Model, Trust
from seqserve.stages.generate.drafts.lookup import Lookup
from seqserve.stages.generate.native.decoder import NativeDecoder
from seqserve.stages.generate.search.base import Search

HISTORY_BYTES = 64 << 20  # of all callers


@dataclass
class _Drafting:
    """What one search's drafts come from. Nothing in it is another caller's."""

    caller: str
    copies: lookup.Copies
    table: Lookup
    trust: Trust
    learnt: int = 1  # tokens of its own that the table has seen


class Drafter:
    def __init__(
        self,
        decoder: NativeDecoder,
        new_table: Callable[[], Lookup],
        model: Int8Model | None,
        has_history: bool,
    ) -> None:
        """With `has_history`, a caller's table outlasts its jobs."""
        self._decoder = decoder
        self._new_table = new_table
        self._model = model
        self._has_history = has_history
        self._searches: dict[Search, _Drafting] = {}  # those that get drafts
        self._history = Lru[str, tuple[Lookup, Trust]](HISTORY_BYTES)

    def add(self, search: Search, caller: str) -> None:
        if search.size.sequences == 1 and not search.scores:
            # A translator's two sides may have different vocabularies.
            ids = [token for token in search.ids if token < search.rules.vocabulary]
            copies = {} if search.decoding.do_sample else lookup.copies(ids)
            known = self._history.get(caller) or (self._new_table(), Trust())
            if self._has_history:
                self._history.put(caller, known, known[0].size)
            self._searches[search] = _Drafting(caller, copies, *known)

    def remove(self, search: Search) -> None:
        self._searches.pop(search, None)

    def propose(self, searches: Collection[Search], max_rows: int) -> None:
        drafted = [search for search in searches if search in self._searches]
        rows = sum(search.rows for search in searches)
        if not drafted or not self._decoder.has_room(searches, Int8Model.LONGEST * len(drafted)):
            return  # no job is preempted for a guess
        if not self._has_history:
            for search in drafted:
                self._learn_so_far(search, rows)
        if self._model and len(drafted) == len(searches) and self._model.pays(drafted):
            self._model.propose({one: self._searches[one].trust for one in drafted}, self._guess)
        else:
            each = max(0, max_rows - rows) // len(drafted)
            for search in drafted:
                search.draft = self._guess(search, min(each, _room(search)), rows)

    def learn(self, search: Search, tokens: list[int]) -> None:
        """From a finished output."""
        own = self._searches.get(search)
        if own and self._has_history and not search.decoding.do_sample:
            own.table.learn([search.start, *tokens], own.copies)
            self._history.put(own.caller, (own.table, own.trust), own.table.size)

    def _learn_so_far(self, search: Search, rows: int) -> None:
        own, tokens = self._searches[search], search.sequences[0].tokens
        if own.table.pays(rows) and not search.decoding.do_sample:
            own.table.learn(tokens, own.copies, own.learnt)
            own.learnt = len(tokens)

    def _guess(self, search: Search, room: int, rows: int) -> list[int]:
        if forced := search.penalties.opening[len(search.sequences[0].tokens) - 1 :]:
            return forced[: min(room, lookup.MAX_TOKENS)]
        guide, tokens = search.penalties.guide, search.sequences[0].tokens
        if guide and (forced := guide.forced(tokens[1:])):
            return forced[: min(room, lookup.MAX_TOKENS)]
        if search.decoding.do_sample:
            return []
        own = self._searches[search]
        return own.table.draft(tokens, own.copies, room, rows)


def _room(search: Search) -> int:
    return search.decoding.max_new_tokens - len(search.sequences[0].tokens)
