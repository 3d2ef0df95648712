"""The generator's step: schedule, encode, draft, decode, and advance each search."""

import math
from collections.abc import Collection, Iterator
from typing import Protocol

import torch

from seqserve.contract.generation import GenerateJob, GenerateResult
from seqserve.contract.messages import Done, Failed, Message, Part, Run
from seqserve.stages.generate import drafts
from seqserve.stages.generate.beam import BeamSearch
from seqserve.stages.generate.constraints import Constraints
from seqserve.stages.generate.generation_config import ModelRules
from seqserve.stages.generate.scheduler import LONG_INPUT, Scheduler
from seqserve.stages.generate.scores import Scores
from seqserve.stages.generate.search import IndependentSearch, Search


class Decoder(Protocol):
    """The model's side of a step."""

    device: str

    def encode(self, searches: list[Search]) -> Iterator[None]:
        """Run the encoder for new searches, and give each one's first row a slot. It may pause."""

    def decode(self, searches: list[Search]) -> torch.Tensor:
        """Logits for each search's `positions`, in order: [positions, vocabulary]."""

    def release(self, search: Search) -> None: ...


class GenerateEngine:
    def __init__(
        self,
        decoder: Decoder,
        rules: ModelRules,
        scheduler: Scheduler,
        drafter: drafts.Drafter | None = None,
    ) -> None:
        self.decoder = decoder
        self._rules = rules
        self._scheduler = scheduler
        self._drafter = drafter
        self._searches: dict[int, Search] = {}
        self._encoding: dict[int, Iterator[None]] = {}  # long inputs, oldest first
        self._copies: dict[int, drafts.Copies] = {}  # of the jobs that get drafts

    @property
    def batch(self) -> Collection[int]:
        return self._scheduler.running

    def add(self, job: Run) -> None:
        payload: GenerateJob = job.payload
        ids, decoding = payload.ids, payload.decoding
        constraints = Constraints(self._rules, decoding, ids, self.decoder.device)
        search: Search
        if decoding.num_beams > 1:
            search = BeamSearch(payload, constraints)
        else:
            sent = [token.id for part in job.parts for token in part]
            search = IndependentSearch(payload, constraints, sent)
            if self._drafter is not None and not decoding.do_sample:
                self._copies[job.job] = drafts.copies(ids)
        self._searches[job.job] = search
        self._scheduler.add(job.job, search.size, job.lane)

    def remove(self, job: int) -> None:
        self.decoder.release(self._searches.pop(job))
        self._encoding.pop(job, None)
        self._copies.pop(job, None)
        self._scheduler.remove(job)

    def shrink(self) -> None:
        self._scheduler.shrink()

    @torch.inference_mode()
    def step(self) -> list[Message]:
        self._encode()
        ready = {job: self._searches[job] for job in self.batch if job not in self._encoding}
        if not ready:
            return []
        self._draft(ready)
        scores = Scores(self.decoder.decode(list(ready.values())))
        outputs: list[Message] = []
        end = 0
        for job, search in ready.items():
            first, end = end, end + search.positions
            if not all(map(math.isfinite, scores.best_logprobs[first:end])):
                if search.draft:  # a guess may be the cause, and is not the caller's fault
                    self._copies.pop(job)
                    search.draft = []
                else:
                    outputs.append(Failed([job], "not_a_number", "the logits are not finite"))
                continue
            search.advance(scores, first)
            if not search.rows:
                outputs.append(Done(job, self._finish(job, search)))
            elif news := search.take_news():
                outputs.append(Part(job, news))
        return outputs

    def _encode(self) -> None:
        for group in self._scheduler.admit():
            searches = [self._searches[job] for job in group]
            layers = self.decoder.encode(searches)
            if len(group) == 1 and len(searches[0].ids) > LONG_INPUT:
                self._encoding[group[0]] = layers
            else:
                list(layers)
        if self._encoding:
            job, layers = next(iter(self._encoding.items()))
            if next(layers, "ended") == "ended":
                del self._encoding[job]

    def _draft(self, ready: dict[int, Search]) -> None:
        rows = sum(len(search.rows) for search in ready.values())
        for job, search in ready.items():
            if self._drafter is not None and job in self._copies:
                tokens = search.rows[0].tokens
                room = search.decoding.max_new_tokens - len(tokens)
                search.draft = self._drafter.draft(tokens, self._copies[job], room, rows)

    def _finish(self, job: int, search: Search) -> GenerateResult:
        self._scheduler.grow()
        outputs = search.result()
        if self._drafter is not None and job in self._copies and isinstance(outputs, list):
            self._drafter.learn([self._rules.start, *outputs[0].tokens], self._copies[job])
        return outputs
