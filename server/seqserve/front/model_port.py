"""The front's side of the port: it turns a handler's segments into jobs for the generator."""

import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from seqserve.concurrency import gather_or_cancel
from seqserve.contract.generation import GenerateJob, Output
from seqserve.contract.mention import Mention
from seqserve.contract.parameters import Decoding
from seqserve.front.job_errors import result_of
from seqserve.front.planning.plan import Plan
from seqserve.port.segment import Answer, Segment
from seqserve.text.detokenizer import Detokenizer
from seqserve.text.gate import Gate, ModelInput
from seqserve.text.prompt import Fields
from seqserve.text.unreadable import Alphabet


class ModelPort:
    """A `Port` that runs segments by one plan. `submit` takes a job to the generator."""

    def __init__(
        self, plan: Plan, instance: int, submit: Callable[[GenerateJob], Awaitable[Any]]
    ) -> None:
        self.instance = instance
        self._plan, self._submit = plan, submit

    @property
    def gate(self) -> Gate:
        return self._plan.gate

    @property
    def alphabet(self) -> Alphabet:
        return self._plan.alphabet

    @property
    def detokenizer(self) -> Detokenizer:
        return self._plan.answers.detokenizer

    @property
    def beams(self) -> int | None:
        decoding, *others = self._plan.answers.passes
        has_one_best = not (others or decoding.do_sample or decoding.num_return_sequences > 1)
        return decoding.num_beams if has_one_best else None

    def admit(self, fields: Fields, mentions: list[Mention]) -> ModelInput:
        return self.gate.admit(self.instance, fields, mentions)

    async def generate(self, segment: Segment) -> list[Answer]:
        jobs = self._plan.jobs(segment.input, heads=segment.heads)
        if beams := segment.beams:
            jobs = [replace(job, decoding=replace(job.decoding, num_beams=beams)) for job in jobs]
        results = await gather_or_cancel(map(self._run, jobs))
        outputs = [output for result in results for output in result]
        return [Answer(self.detokenizer.answer(output.tokens), output) for output in outputs]

    async def score(
        self, segment: Segment, answers: Sequence[Sequence[int]], prefix: Sequence[int] = ()
    ) -> list[Output]:
        job = self._plan.job(
            segment.input,
            Decoding(num_return_sequences=len(answers)),
            prefix=tuple(prefix),
            answers=json.dumps(answers),
            attention_heads=segment.heads,
        )
        return await self._run(job)

    async def _run(self, job: GenerateJob) -> list[Output]:
        outputs: list[Output] = await result_of(self._submit(job), self.instance)
        return outputs
