"""The generator's step: schedule, encode, draft, decode, choose, and advance each search."""

import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, Protocol

from seqserve.contract.generation import GenerateJob, GenerateResult
from seqserve.contract.messages import Done, Failed, Lane, Message, Part, Run, Tally
from seqserve.stages.generate.drafts.drafter import Drafter
from seqserve.stages.generate.generation_config import ModelRules
from seqserve.stages.generate.guides import Guides
from seqserve.stages.generate.native.decoder import NativeDecoder
from seqserve.stages.generate.ops.base import Array
from seqserve.stages.generate.scheduler import LONG_INPUT, ContinuousScheduler, Scheduler
from seqserve.stages.generate.search.base import Search
from seqserve.stages.generate.search.beam import BeamSearch
from seqserve.stages.generate.search.choices import Choices, Chosen
from seqserve.stages.generate.search.independent import IndependentSearch
from seqserve.stages.generate.search.tree import TreeSearch

MOST_SCORED_ROWS = 256  # in a step. Each has a whole vocabulary of logits.


class Decoder(Protocol):
    """The model's side of a step."""

    @property
    def choose(self) -> Callable[[Array, Choices], Chosen]: ...

    def encode(self, searches: list[Search]) -> Iterator[None]:
        """Run the encoder for searches that start. It may pause."""

    def has_room(self, searches: Collection[Search]) -> bool:
        """In its cache, for their next step."""

    def decode(self, searches: list[Search]) -> Array:
        """Each search's `rows` of logits, in order: [rows, vocabulary]."""

    def release(self, search: Search) -> None: ...


class GenerateEngine:
    def __init__(
        self, decoder: Decoder, rules: ModelRules, max_tokens: int, drafter: Drafter | None = None
    ) -> None:
        self.decoder = decoder
        self.helpers: list[int] = []  # the processes of its group's other ranks
        self._rules = rules
        self._drafter = drafter
        self._searches: dict[int, Search] = {}
        self._guides = Guides(rules)
        self._compiling: dict[int, tuple[Lane, dict[str, Future[Any]]]] = {}
        self._encoding: dict[int, Iterator[None]] = {}  # long inputs, oldest first
        self._tally = Tally()
        self._submitted: dict[int, float] = {}  # of the jobs that have no token yet
        self._scheduler = (
            ContinuousScheduler(max_tokens, lambda job: decoder.pages(self._searches[job]))
            if isinstance(decoder, NativeDecoder)
            else Scheduler(max_tokens)
        )

    @property
    def batch(self) -> Collection[int]:
        return self._scheduler.running

    def add(self, job: Run) -> None:
        payload: GenerateJob = job.payload
        search: Search
        if payload.answers:
            search = TreeSearch(payload, self._rules)
        elif payload.decoding.num_beams > 1:
            search = BeamSearch(payload, self._rules)
        else:
            sent = [token.id for part in job.parts for token in part]
            search = IndependentSearch(payload, self._rules, sent)
        self._searches[job.job] = search
        if job.submitted is not None:
            self._submitted[job.job] = job.submitted
        if parts := self._guides.start(payload):
            self._compiling[job.job] = job.lane, parts
        else:
            self._scheduler.add(job.job, search.size, job.lane)
        if self._drafter:
            self._drafter.add(search)

    def remove(self, job: int) -> None:
        self._release(job)
        self._compiling.pop(job, None)
        self._submitted.pop(job, None)
        self._scheduler.remove(job)
        search = self._searches.pop(job)
        if self._drafter:
            self._drafter.remove(search)

    def shrink(self) -> None:
        self._scheduler.shrink()

    def take_tally(self) -> Tally:
        tally, self._tally = self._tally, Tally()
        if isinstance(self.decoder, NativeDecoder):
            tally.cache_use = 1 - self.decoder.cache.free / self.decoder.cache.size
        return tally

    def step(self) -> list[Message]:
        if self._compiling and (failed := self._take_compiled()):
            return failed
        self._encode()
        while not self.decoder.has_room((ready := self._ready()).values()):
            self._release(self._scheduler.preempt())
        if not ready:
            return []
        if self._drafter:
            self._drafter.propose(ready.values())
        logits = self.decoder.decode(list(ready.values()))
        choices, row, ends = Choices(), 0, []
        for search in ready.values():
            first = len(choices)
            search.ask(choices, row)
            if count := search.decoding.top_n_tokens:
                search.to_top = len(choices) - first
                choices.add_plain(first, count)
            row += search.rows
            ends.append(len(choices))
        chosen = choices.make(self.decoder.choose, logits)
        asked = zip(ready, [0, *ends], ends, strict=False)
        outputs = (self._advance(job, chosen, first, end) for job, first, end in asked)
        return [output for output in outputs if output]

    def _ready(self) -> dict[int, Search]:
        ready, scored = {}, 0
        for job in self.batch:
            search = self._searches[job]
            if job not in self._encoding and not (search.scores and scored >= MOST_SCORED_ROWS):
                ready[job] = search
                scored += search.rows if search.scores else 0
        return ready

    def _take_compiled(self) -> list[Message]:
        pending = [
            f for _, parts in self._compiling.values() for f in parts.values() if not f.done()
        ]
        if len(self._compiling) == len(self._searches):  # there is nothing else to do
            wait(pending, 0.01, FIRST_COMPLETED)
        failed: list[Message] = []
        for job, (lane, parts) in list(self._compiling.items()):
            if all(part.done() for part in parts.values()):
                del self._compiling[job]
                if errors := [error for part in parts.values() if (error := part.exception())]:
                    failed.append(Failed([job], "exception", type(errors[0]).__name__))
                else:
                    self._guides.apply(parts, self._searches[job].penalties)
                    self._scheduler.add(job, self._searches[job].size, lane)
        return failed

    def _release(self, job: int) -> None:
        self.decoder.release(self._searches[job])
        self._encoding.pop(job, None)

    def _encode(self) -> None:
        for group in self._scheduler.admit():
            searches = [self._searches[job] for job in group]
            layers = self.decoder.encode(searches)
            if len(searches[0].ids) > LONG_INPUT:
                self._encoding |= dict.fromkeys(group, layers)
            else:
                list(layers)
        oldest = next(iter(self._encoding.values()), None)
        if oldest and next(oldest, "ended") == "ended":
            self._encoding = {j: own for j, own in self._encoding.items() if own is not oldest}

    def _advance(self, job: int, chosen: Chosen, first: int, end: int) -> Message | None:
        search = self._searches[job]
        if min(chosen.best[first:end]) < 0:
            if self._drafter and search.draft:  # a guess may be the cause, and is not the caller's
                self._drafter.remove(search)
                return None
            return Failed([job], "not_a_number", "the logits are not finite")
        search.advance(chosen, first)
        if job in self._submitted:
            self._tally.first_token_seconds.append(time.monotonic() - self._submitted.pop(job))
        for at, guess in enumerate(search.draft, first):
            if chosen.tokens[at][0] != guess:
                break
            self._tally.accepted += 1
        self._tally.drafted += len(search.draft)
        if not search.sequences:
            return Done(job, self._finish(search))
        news = search.take_news()
        return Part(job, news) if news else None

    def _finish(self, search: Search) -> GenerateResult:
        self._scheduler.grow()
        outputs = search.result()
        if self._drafter and isinstance(outputs, list):
            self._drafter.learn(search, outputs[0].tokens)
        return outputs
