"""The generator's step: schedule, prefill, draft, decode, choose, and advance each search."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from typing import Any, Protocol

from seqserve.contract.generation import GenerateJob, GenerateResult, Output
from seqserve.contract.messages import Done, Failed, Lane, Message, Part, Run, Tally
from seqserve.stages.generate.attention import as_maps
from seqserve.stages.generate.cohorts import CohortScheduler
from seqserve.stages.generate.drafts.drafter import Drafter
from seqserve.stages.generate.generation_config import ModelRules
from seqserve.stages.generate.guides import Guides
from seqserve.stages.generate.native.decoder import NativeDecoder
from seqserve.stages.generate.scheduler import (
    GPU_BUDGET,
    LONG_INPUT,
    ContinuousScheduler,
    Scheduler,
    StepBudget,
)
from seqserve.stages.generate.search.base import Search
from seqserve.stages.generate.search.beam import BeamSearch
from seqserve.stages.generate.search.independent import IndependentSearch
from seqserve.stages.generate.search.tree import TreeSearch
from seqserve.stages.ops.base import Array, Floats
from seqserve.stages.ops.choices import Choices, Chosen

PREFILL_STEPS = 6  # that a long input is taken to need, in the count of a step's work


class Decoder(Protocol):
    """The model's side of a step."""

    @property
    def choose(self) -> Callable[[Array, Choices], Chosen]: ...

    def encode(self, searches: list[Search]) -> Iterator[None]:
        """Run the encoder for searches that start. It may pause."""

    def decode(self, searches: list[Search]) -> Array:
        """Each search's `rows` of logits, in order: [rows, vocabulary]."""

    def attend(self, search: Search, tokens: list[int]) -> list[Floats]:
        """The cross-attention of its job's heads, as the decoder reads these: [tokens, source]."""

    def release(self, search: Search) -> None: ...


@dataclass(eq=False)
class _Prefill:
    """The encoder's pass over a group of inputs."""

    parts: Iterator[None]
    tokens: int
    is_whole: bool  # it takes one step
    seconds: float = 0.0


class GenerateEngine:
    def __init__(
        self,
        decoder: Decoder,
        rules: ModelRules,
        max_tokens: int,
        budget: StepBudget,
        drafter: Drafter | None = None,
    ) -> None:
        self.decoder = decoder
        self.helpers: list[int] = []  # the processes of its group's other ranks
        self.headway = 0
        self._rules = rules
        self._budget = budget
        self._drafter = drafter
        self._searches: dict[int, Search] = {}
        self._guides = Guides(rules)
        self._compiling: dict[int, tuple[Lane, dict[str, Future[Any]]]] = {}
        self._prefills: dict[int, _Prefill] = {}
        self._preemptions = Counter[int]()  # of each job, since it last advanced
        self._work = Counter[int]()  # of each job in this step, in rows and tokens
        self._rows = Counter[int]()  # since the last tally
        self._tally = Tally()
        self._submitted: dict[int, float] = {}  # of the jobs that have no token yet
        self._scheduler: Scheduler
        self._paged: tuple[NativeDecoder, ContinuousScheduler] | None = None
        if isinstance(decoder, NativeDecoder):
            self._scheduler = ContinuousScheduler(
                max_tokens, lambda job: decoder.pages(self._searches[job]), self._preempt, budget
            )
            self._paged = decoder, self._scheduler
        else:
            self._scheduler = CohortScheduler(max_tokens, budget)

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
            self._drafter.add(search, job.lane[0])

    def remove(self, job: int) -> None:
        self._release(job)
        self._submitted.pop(job, None)
        self._preemptions.pop(job, None)
        if compiling := self._compiling.pop(job, None):
            wanted = {part for _, parts in self._compiling.values() for part in parts.values()}
            for part in {*compiling[1].values()} - wanted:
                part.cancel()
        self._scheduler.remove(job)
        search = self._searches.pop(job)
        if self._drafter:
            self._drafter.remove(search)

    def shrink(self) -> None:
        self._scheduler.shrink()

    def take_tally(self) -> Tally:
        tally, self._tally = self._tally, Tally()
        tally.rows, self._rows = list(self._rows.items()), Counter()
        if self._paged:
            cache = self._paged[0].cache
            tally.cache_use = 1 - cache.free / cache.size
        return tally

    def step(self) -> list[Message]:
        if self._compiling and (failed := self._take_compiled()):
            return failed
        self._work = Counter()
        self._start(self._scheduler.admit(self._prefills))
        due = self._scheduler.due()
        self._prefill(due)
        ready = self._ready({job: self._searches[job] for job in due if job not in self._prefills})
        outputs = self._decode(ready) if ready else []
        self._scheduler.charge(self._work)
        # Work that a preemption threw away, and that is done yet again, leads nowhere.
        self.headway += any(self._preemptions[job] <= 1 for job in self._work)
        return outputs

    def _take_compiled(self) -> list[Message]:
        pending = [
            f for _, parts in self._compiling.values() for f in parts.values() if not f.done()
        ]
        if len(self._compiling) == len(self._searches):  # there is nothing else to do
            wait(pending, 0.01, FIRST_COMPLETED)
            self.headway += 1  # each is known to compile within seconds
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
        self._prefills.pop(job, None)
        self.decoder.release(self._searches[job])

    def _preempt(self, job: int) -> None:
        self._release(job)
        self._preemptions[job] += 1
        self._tally.preempted += 1

    def _start(self, groups: list[list[int]]) -> None:
        if self._paged and groups:
            decoder, scheduler = self._paged
            started = {job for group in groups for job in group}
            largest = max(map(self._searches.__getitem__, started), key=lambda s: s.size.tokens)
            if decoder.is_too_small(largest):
                for job in scheduler.running.keys() - started:
                    scheduler.preempt(job)
                decoder.enlarge(largest)
        for group in groups:
            searches = [self._searches[job] for job in group]
            lengths = [len(search.ids) for search in searches]
            is_whole = max(lengths) <= LONG_INPUT and sum(lengths) <= self._budget.prefill
            prefill = _Prefill(self.decoder.encode(searches), sum(lengths), is_whole)
            self._prefills |= dict.fromkeys(group, prefill)

    def _prefill(self, due: list[int]) -> None:
        """Encodes the short inputs, and a part of one group of long ones."""
        prefills = dict.fromkeys(self._prefills[job] for job in due if job in self._prefills)
        long = [one for one in prefills if not one.is_whole]
        for prefill in [one for one in prefills if one.is_whole] + long[:1]:
            began = time.perf_counter()
            has_ended = True
            for _ in prefill.parts:
                if not (has_ended := prefill.is_whole):
                    break
            prefill.seconds += time.perf_counter() - began
            for job in [job for job, own in self._prefills.items() if own is prefill]:
                tokens = len(self._searches[job].ids)
                self._work[job] += tokens if prefill.is_whole else tokens // PREFILL_STEPS
                if has_ended:
                    del self._prefills[job]
            if has_ended and 2 * prefill.tokens >= self._budget.prefill:
                self._tally.token_seconds.append(prefill.seconds / prefill.tokens)

    def _ready(self, encoded: dict[int, Search]) -> dict[int, Search]:
        """Those that fit the step's rows and the cache, and have their past."""
        ready, rows = {}, 0
        for job, search in encoded.items():
            if rows < self._budget.rows or (self._scheduler.is_lockstep and not search.scores):
                ready[job] = search
                search.draft = []
                rows += search.rows
        if not self._paged:
            return ready
        decoder, scheduler = self._paged
        behind = [job for job, search in ready.items() if decoder.is_behind(search)]
        while not decoder.has_room(ready.values()):
            ready.pop(scheduler.preempt(), None)
        if behind := [job for job in behind if job in ready]:
            counts = decoder.catch_up([ready[job] for job in behind], self._budget.prefill)
            for job, count in zip(behind, counts, strict=True):
                if count:
                    self._work[job] += count
                if any(one.cached < len(one.tokens) - 1 for one in ready[job].sequences):
                    del ready[job]
        return ready

    def _decode(self, ready: dict[int, Search]) -> list[Message]:
        if self._drafter:
            self._drafter.propose(ready.values(), self._budget.rows)
        began = time.perf_counter()
        logits = self.decoder.decode(list(ready.values()))
        choices, row, ends = Choices(self._budget is not GPU_BUDGET), 0, []
        for job, search in ready.items():
            first, rows = len(choices), search.rows
            search.ask(choices, row)
            if search.reads_all_logits:
                choices.exact_rows += range(row, row + rows)
            if count := search.decoding.top_n_tokens:
                asked = enumerate(choices.rows_from(first), first)
                search.top_choices = {at: len(choices) + own - row for at, own in asked}
                choices.add_plain(range(row, row + rows), count)
            row += rows
            ends.append(len(choices))
            self._work[job] += rows
            self._rows[job] += rows - len(search.draft)
        chosen = choices.make(self.decoder.choose, logits)
        if 4 * row >= self._budget.rows:
            self._tally.row_seconds.append((time.perf_counter() - began) / row)
        spans = zip(ready, [0, *ends], ends, strict=False)
        outputs = (self._advance(job, chosen, first, end) for job, first, end in spans)
        return [output for output in outputs if output]

    def _advance(self, job: int, chosen: Chosen, first: int, end: int) -> Message | None:
        search = self._searches[job]
        if min(chosen.best[first:end]) < 0:
            if self._drafter and search.draft:  # a guess may be the cause, and is not the caller's
                self._drafter.remove(search)
                return None
            return Failed([job], "not_a_number", "the logits are not finite")
        search.advance(chosen, first)
        self._preemptions.pop(job, None)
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
        if search.job.heads is not None and isinstance(outputs, list):
            return [self._with_attention(search, output) for output in outputs]
        return outputs

    def _with_attention(self, search: Search, output: Output) -> Output:
        heads = self.decoder.attend(search, [search.start, *output.tokens[:-1]])
        return replace(output, attention=as_maps(heads, is_apart=not search.job.heads))
