"""The generator's engine, which holds a worker's jobs and advances them one step at a time.

A step admits waiting jobs and runs the encoder for them, which is their prefill. It then decodes
the running jobs: it drafts tokens, runs the decoder once over all their sequences, samples from the
logits, and extends each job's search. The engine does no I/O. The worker's loop gives it jobs and
sends on the messages that a step returns.
"""

import time
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from seqserve.contract.generation import GenerateJob, GenerateResult, Output
from seqserve.contract.messages import (
    Done,
    Failed,
    GeneratorStats,
    PartialResult,
    RunJob,
    WorkerMessage,
)
from seqserve.stages.generate.attention_maps import to_attention_maps
from seqserve.stages.generate.decoder import Decoder
from seqserve.stages.generate.drafts.drafter import Drafter
from seqserve.stages.generate.generation_config import ModelRules
from seqserve.stages.generate.mask_compiler import MaskCompiler
from seqserve.stages.generate.scheduler.budget import LONG_INPUT
from seqserve.stages.generate.search.base import Search
from seqserve.stages.generate.search.beam import BeamSearch
from seqserve.stages.generate.search.independent import IndependentSearch
from seqserve.stages.generate.search.tree import TreeSearch
from seqserve.stages.ops.sampler import SamplerInput, SamplerOutput

# Each step of a chunked prefill is charged as if the whole prefill took this many steps.
CHUNKED_PREFILL_STEPS = 6
MIN_ROWS_AHEAD = 16  # a narrower step gains more from drafts than from steps taken back to back
COMPILE_WAIT_SECONDS = 0.01  # the longest that a step waits for a constraint to compile


@dataclass(eq=False)
class _Prefill:
    """The encoder's pass over one group of inputs."""

    chunks: Iterator[None]
    tokens: int
    is_chunked: bool  # if true, a step runs only one chunk, such as one layer
    seconds: float = 0.0

    def run(self) -> bool:
        """Do one step's part of the pass, and return whether the pass is finished."""
        began = time.perf_counter()
        is_finished = True
        for _ in self.chunks:
            if self.is_chunked:
                is_finished = False
                break
        self.seconds += time.perf_counter() - began
        return is_finished


class GenerateEngine:
    """The `Engine` of the generate stage. A job is known by its number, and has one `Search`."""

    def __init__(self, decoder: Decoder, rules: ModelRules, drafter: Drafter | None = None) -> None:
        self.decoder = decoder
        self.helpers: list[int] = []  # the process ids of the other ranks, in tensor parallelism
        self.headway = 0  # rises with each step that brings a job nearer to its end
        self._rules = rules
        self._drafter = drafter
        self._budget = decoder.budget
        self._searches: dict[int, Search] = {}
        self._scheduler = decoder.create_scheduler(self._searches, self._on_preempt)
        self._mask_compiler = MaskCompiler(rules)
        self._prefills: dict[int, _Prefill] = {}  # of the jobs that are still being encoded
        self._preemptions = Counter[int]()  # of each job, since it last got a token
        self._step_work = Counter[int]()  # the rows and tokens that each job used in this step
        # The rest is only for the metrics.
        self._stats = GeneratorStats()
        self._rows_by_job = Counter[int]()
        self._submitted_at: dict[int, float] = {}  # of the jobs that have no token yet

    @property
    def batch(self) -> Collection[int]:
        """The running jobs, which the worker drops if a step raises."""
        return self._scheduler.running

    def add(self, run: RunJob) -> None:
        """Take a job. It is queued at once, or as soon as its constraints have compiled."""
        search = self._searches[run.job] = self._create_search(run)
        if run.submitted is not None:
            self._submitted_at[run.job] = run.submitted
        if not self._mask_compiler.submit(run, search.processors):
            self._scheduler.add(run.job, search.size, run.lane)
        if self._drafter:
            self._drafter.add(search, caller=run.lane[0])

    def remove(self, job: int) -> None:
        """Drop a job that has ended or was cancelled, and free all that it holds."""
        self._release(job)
        self._submitted_at.pop(job, None)
        self._preemptions.pop(job, None)
        self._mask_compiler.remove(job)
        self._scheduler.remove(job)
        search = self._searches.pop(job)
        if self._drafter:
            self._drafter.remove(search)

    def shrink(self) -> None:
        """Keep later batches smaller, because this one ran out of memory."""
        self._scheduler.shrink()

    def take_stats(self) -> GeneratorStats:
        """Return the statistics of the steps since the last call, and start counting afresh."""
        stats = self._stats
        stats.rows = list(self._rows_by_job.items())
        stats.cache_use = self.decoder.cache_use
        self._stats, self._rows_by_job = GeneratorStats(), Counter()
        return stats

    def step(self) -> list[WorkerMessage]:
        """Do one step, and return a message for each job that ended or has tokens to stream."""
        if self._mask_compiler.pending and (failures := self._queue_compiled_jobs()):
            return failures
        self._step_work = Counter()
        if groups := self._scheduler.admit(encoding=self._prefills):
            self._begin_prefills(groups)
        due = self._scheduler.due()
        if self._prefills:
            self._run_prefills(due)
        batch = self._select_batch(due)
        self._prepare_cache(batch)
        messages: list[WorkerMessage] = []
        steps = self._steps_ahead(batch)
        if batch and not steps:  # it may be only the first tokens that are forced
            messages = self._decode(batch)
            if not any(isinstance(message, Failed) for message in messages):
                batch = {job: search for job, search in batch.items() if search.sequences}
                steps = self._steps_ahead(batch)
        if steps:
            messages += self._decode_ahead(batch, steps)
        self._scheduler.charge(self._step_work)
        # A job that is preempted again and again only repeats its work, which is no headway.
        if any(self._preemptions[job] <= 1 for job in self._step_work):
            self.headway += 1
        return messages

    def _create_search(self, run: RunJob) -> Search:
        job: GenerateJob = run.payload
        if job.answers:
            return TreeSearch(job, self._rules)
        if job.decoding.num_beams > 1:
            return BeamSearch(job, self._rules)
        already_streamed = [token.id for part in run.parts for token in part]
        return IndependentSearch(job, self._rules, already_streamed)

    def _queue_compiled_jobs(self) -> list[WorkerMessage]:
        """Queue the jobs whose constraints are ready, and return those that failed to compile."""
        if len(self._mask_compiler.pending) == len(self._searches):  # there is nothing else to do
            self._mask_compiler.wait(COMPILE_WAIT_SECONDS)
            self.headway += 1  # the front has checked that each compiles within seconds
        failures: list[WorkerMessage] = []
        for run, error in self._mask_compiler.take_finished():
            if error:
                failures.append(Failed([run.job], "exception", type(error).__name__))
            else:
                self._scheduler.add(run.job, self._searches[run.job].size, run.lane)
        return failures

    def _release(self, job: int) -> None:
        self._prefills.pop(job, None)
        self.decoder.release(self._searches[job])

    def _on_preempt(self, job: int) -> None:
        self._release(job)
        self._preemptions[job] += 1
        self._stats.preempted += 1

    # Prefill

    def _begin_prefills(self, groups: list[list[int]]) -> None:
        admitted = {job for group in groups for job in group}
        largest = self._searches[max(admitted, key=lambda job: self._searches[job].size.tokens)]
        if self.decoder.could_outgrow_cache(largest):
            for job in self._scheduler.running.keys() - admitted:  # only an empty cache can grow
                self._scheduler.preempt(job)
            self.decoder.enlarge_cache(largest)
        for group in groups:
            searches = [self._searches[job] for job in group]
            lengths = [len(search.input_ids) for search in searches]
            is_chunked = max(lengths) > LONG_INPUT or sum(lengths) > self._budget.prefill_tokens
            prefill = _Prefill(self.decoder.encode(searches), sum(lengths), is_chunked)
            self._prefills |= dict.fromkeys(group, prefill)

    def _run_prefills(self, due: list[int]) -> None:
        """Run all the short prefills of the jobs that are due, and a chunk of one long prefill."""
        prefills = dict.fromkeys(self._prefills[job] for job in due if job in self._prefills)
        whole = [prefill for prefill in prefills if not prefill.is_chunked]
        chunked = [prefill for prefill in prefills if prefill.is_chunked]
        for prefill in whole + chunked[:1]:
            is_finished = prefill.run()
            steps = CHUNKED_PREFILL_STEPS if prefill.is_chunked else 1
            for job in [job for job in self._prefills if self._prefills[job] is prefill]:
                self._step_work[job] += len(self._searches[job].input_ids) // steps
                if is_finished:
                    del self._prefills[job]
            # Only a wide pass shows what a token costs. A narrow one is mostly overhead.
            if is_finished and 2 * prefill.tokens >= self._budget.prefill_tokens:
                self._stats.token_seconds.append(prefill.seconds / prefill.tokens)

    # Decode

    def _select_batch(self, due: list[int]) -> dict[int, Search]:
        """Return the encoded jobs of `due`, up to the one that uses up the step's rows."""
        batch = {}
        rows = 0
        for job in due:
            if job in self._prefills:
                continue
            search = self._searches[job]
            if rows < self._budget.rows or (self._scheduler.is_lockstep and not search.is_scoring):
                batch[job] = search
                search.draft = []
                rows += search.rows
        return batch

    def _prepare_cache(self, batch: dict[int, Search]) -> None:
        """Preempt jobs until the batch fits the cache, and recompute what its jobs have lost.

        A job leaves `batch` if it is preempted, or if recomputing it takes more than this step.
        """
        behind = [job for job, search in batch.items() if self.decoder.needs_recompute(search)]
        while not self.decoder.has_room(batch.values()):
            batch.pop(self._scheduler.preempt_any(), None)
        behind = [job for job in behind if job in batch]
        if not behind:
            return
        searches = [batch[job] for job in behind]
        recomputed = self.decoder.recompute(searches, self._budget.prefill_tokens)
        for job, tokens in zip(behind, recomputed, strict=True):
            if tokens:
                self._step_work[job] += tokens
            if any(sequence.has_uncached_past for sequence in batch[job].sequences):
                del batch[job]

    def _decode(self, batch: dict[int, Search]) -> list[WorkerMessage]:
        if self._drafter:
            self._drafter.propose(batch.values(), self._budget.rows)
        began = time.perf_counter()
        logits = self.decoder.decode(list(batch.values()))  # [rows, vocabulary]

        # While a GPU computes the logits, the host has time to make every mask.
        sampler_input = SamplerInput(defers_masks=not self.decoder.is_asynchronous)
        bounds = [0]  # the nth job's choices are those from bounds[n] up to bounds[n + 1]
        row = 0
        for job, search in batch.items():
            rows = search.rows
            search.add_choices(sampler_input, row)
            if search.needs_exact_logits:
                sampler_input.exact_rows += range(row, row + rows)
            if search.decoding.top_n_tokens:
                search.add_top_n_choices(sampler_input, row, first_choice=bounds[-1])
            bounds.append(len(sampler_input))
            row += rows
            self._step_work[job] += rows
            self._rows_by_job[job] += rows - len(search.draft)
        sampled = sampler_input.run(self.decoder.sample, logits)
        if 4 * row >= self._budget.rows:  # only a wide step shows what a row costs
            self._stats.row_seconds.append((time.perf_counter() - began) / row)

        messages = []
        for index, job in enumerate(batch):
            if message := self._advance(job, sampled, bounds[index], bounds[index + 1]):
                messages.append(message)
        return messages

    def _steps_ahead(self, batch: dict[int, Search]) -> int:
        """Return how many steps the batch can take back to back, or 0 if that is not worthwhile."""
        steps = self._budget.steps_ahead
        if steps == 1 or len(batch) < MIN_ROWS_AHEAD or self._prefills:
            return 0
        steps = min(steps, *(search.steady_steps for search in batch.values()))
        if steps < 2 or not self.decoder.has_room(batch.values(), (steps - 1) * len(batch)):
            return 0
        return steps

    def _decode_ahead(self, batch: dict[int, Search], steps: int) -> list[WorkerMessage]:
        """Take several greedy steps. A GPU would otherwise wait for the host between each two.

        A job that ends keeps its row until the others stop, which they do once half have ended.
        """
        sampler_input = SamplerInput()
        live = list(enumerate(batch.values()))
        for row, search in live:
            search.draft = []
            search.add_choices(sampler_input, row)
        began, taken = time.perf_counter(), 0
        for sampled in self.decoder.decode_ahead(list(batch.values()), steps, sampler_input):
            if min(sampled.argmax) < 0:
                break
            taken += 1
            for row, search in live:
                search.advance(sampled, row)
            live = [entry for entry in live if entry[1].sequences]
            if 2 * len(live) <= len(batch):
                break
        if not taken:  # an ordinary step finds whose logits are not finite
            return self._decode(batch)
        self._stats.row_seconds.append((time.perf_counter() - began) / (taken * len(batch)))
        for job in batch:
            self._step_work[job] += 1  # a share of the worker is counted by the step
            self._rows_by_job[job] += taken
        return [message for job in batch if (message := self._report(job))]

    def _advance(
        self, job: int, sampled: SamplerOutput, first: int, end: int
    ) -> WorkerMessage | None:
        """Extend a job's search by its choices, from `first` up to `end`, and report any news."""
        search = self._searches[job]
        if min(sampled.argmax[first:end]) < 0:  # some of its logits are not finite
            if self._drafter and search.draft:
                # The draft may be the cause, and is not the caller's fault. Retry without drafts.
                self._drafter.remove(search)
                return None
            return Failed([job], "not_a_number", "the logits are not finite")
        search.advance(sampled, first)
        self._stats.drafted += len(search.draft)
        for choice, drafted_token in enumerate(search.draft, first):
            if sampled.tokens[choice][0] != drafted_token:
                break
            self._stats.accepted += 1
        return self._report(job)

    def _report(self, job: int) -> WorkerMessage | None:
        """Return the news of a job that has just got tokens, if there is any."""
        search = self._searches[job]
        self._preemptions.pop(job, None)
        if job in self._submitted_at:
            self._stats.first_token_seconds.append(time.monotonic() - self._submitted_at.pop(job))
        if not search.sequences:
            return Done(job, self._finish(search))
        new_tokens = search.take_new_tokens()
        return PartialResult(job, new_tokens) if new_tokens else None

    def _finish(self, search: Search) -> GenerateResult:
        self._scheduler.grow()
        if search.dead_end:
            return search.dead_end
        outputs = search.outputs()
        if self._drafter:
            self._drafter.learn(search, outputs[0].tokens)
        if search.job.attention_heads is None:
            return outputs
        return [self._with_attention(search, output) for output in outputs]

    def _with_attention(self, search: Search, output: Output) -> Output:
        heads = self.decoder.cross_attention(search, [search.start_token, *output.tokens[:-1]])
        return replace(
            output, attention=to_attention_maps(heads, average=bool(search.job.attention_heads))
        )
