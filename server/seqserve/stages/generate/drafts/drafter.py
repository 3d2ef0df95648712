"""Gives drafts to the searches that follow one sequence."""

from collections.abc import Collection

from seqserve.stages.generate.drafts import lookup
from seqserve.stages.generate.drafts.int8_model import Int8Model
from seqserve.stages.generate.drafts.lookup import Lookup
from seqserve.stages.generate.native.decoder import NativeDecoder
from seqserve.stages.generate.search.base import Search


class Drafter:
    def __init__(self, decoder: NativeDecoder, table: Lookup, model: Int8Model | None) -> None:
        self._decoder = decoder
        self._table = table
        self._model = model
        self._copies: dict[Search, lookup.Copies] = {}  # of the searches that get drafts

    def add(self, search: Search) -> None:
        if search.size.sequences == 1 and not search.scores:
            # A translator's two sides may have different vocabularies.
            ids = [token for token in search.ids if token < search.rules.vocabulary]
            self._copies[search] = {} if search.decoding.do_sample else lookup.copies(ids)

    def remove(self, search: Search) -> None:
        self._copies.pop(search, None)

    def propose(self, searches: Collection[Search]) -> None:
        for search in searches:
            search.draft = []
        drafted = [search for search in searches if search in self._copies]
        rows = sum(search.rows for search in searches)
        if not self._decoder.has_room(searches, Int8Model.LONGEST * len(drafted)):
            return  # no job is preempted for a guess
        if self._model and len(drafted) == len(searches) and self._model.pays(drafted):
            self._model.propose(drafted, self._guess)
        else:
            for search in drafted:
                search.draft = self._guess(search, _room(search), rows)

    def learn(self, search: Search, tokens: list[int]) -> None:
        """From a finished output."""
        if search in self._copies and not search.decoding.do_sample:
            self._table.learn([search.start, *tokens], self._copies[search])

    def _guess(self, search: Search, room: int, rows: int) -> list[int]:
        if forced := search.penalties.opening[len(search.sequences[0].tokens) - 1 :]:
            return forced[: min(room, lookup.MOST_TOKENS)]
        guide, tokens = search.penalties.guide, search.sequences[0].tokens
        if guide and (forced := guide.forced(tokens[1:])):
            return forced[: min(room, lookup.MOST_TOKENS)]
        if search.decoding.do_sample:
            return []
        return self._table.draft(search.sequences[0].tokens, self._copies[search], room, rows)


def _room(search: Search) -> int:
    return search.decoding.max_new_tokens - len(search.sequences[0].tokens)
