"""The generator's step: schedule, run the decoder, advance each search."""

import math
from collections.abc import Collection
from typing import Protocol

import torch

from seqserve.decoding import Decoding
from seqserve.generate.beam import BeamSearch
from seqserve.generate.constraints import Constraints, ModelRules
from seqserve.generate.scheduler import Scheduler, Size
from seqserve.generate.scores import Scores
from seqserve.generate.search import IndependentSearch, Search
from seqserve.workers.messages import Done, Failed, Message, Run


class Decoder(Protocol):
    """The model's side of a step."""

    device: str

    def encode(self, searches: list[Search]) -> None:
        """Run the encoder for new searches, and give each one's first row a slot."""

    def decode(self, searches: list[Search]) -> torch.Tensor:
        """Logits for the token after each row of each search, in order: [rows, vocabulary]."""

    def clear(self) -> None:
        """Nothing is running: give the cache's memory back."""


class GenerateEngine:
    def __init__(self, decoder: Decoder, rules: ModelRules, scheduler: Scheduler) -> None:
        self.decoder = decoder
        self._rules = rules
        self._scheduler = scheduler
        self._waiting: dict[int, tuple[list[int], Decoding]] = {}
        self._searches: dict[int, Search] = {}

    @property
    def batch(self) -> Collection[int]:
        return self._scheduler.running

    def add(self, job: Run) -> None:
        ids, decoding = job.payload["ids"], Decoding(**job.payload["decoding"])
        rows = max(decoding.num_beams, decoding.num_return_sequences)
        self._waiting[job.job] = (ids, decoding)
        self._scheduler.add(job.job, Size(rows, len(ids), decoding.max_new_tokens))

    def remove(self, job: int) -> None:
        self._waiting.pop(job, None)
        self._searches.pop(job, None)
        self._scheduler.remove(job)
        if not self._searches:
            self.decoder.clear()

    def shrink(self) -> None:
        self._scheduler.shrink()

    @torch.inference_mode()
    def step(self) -> list[Message]:
        if admitted := {
            job: self._search(*self._waiting.pop(job)) for job in self._scheduler.admit()
        }:
            self.decoder.encode(list(admitted.values()))
            self._searches |= admitted
        scores = Scores(self.decoder.decode(list(self._searches.values())))
        outputs: list[Message] = []
        end = 0
        for job, search in self._searches.items():
            first, end = end, end + search.positions
            if not all(map(math.isfinite, scores.normalisers[first:end])):
                outputs.append(Failed([job], "not_a_number", "the logits are not finite"))
                continue
            search.advance(scores, first)
            if not search.rows:
                outputs.append(Done(job, search.outputs()))
                self._scheduler.grow()
        return outputs

    def _search(self, ids: list[int], decoding: Decoding) -> Search:
        constraints = Constraints(self._rules, decoding, ids, self.decoder.device)
        kind = BeamSearch if decoding.num_beams > 1 else IndependentSearch
        return kind(ids, decoding, constraints)
