"""The pipeline that every request goes through: redact, prepare, annotate, generate, finish.

Every protocol, the runner and the batch commands come here, by way of the `Service`. The steps know
only segments. What makes an instance a translation is its handler, which a wrapper supplies.
"""

import asyncio
from collections.abc import Callable

from seqserve.concurrency import gather_or_cancel
from seqserve.contract.training import TrainingPair
from seqserve.front import finish
from seqserve.front.accounting import record_answered
from seqserve.front.annotate import annotate, find_mentions
from seqserve.front.count import count_instance
from seqserve.front.generate import Watcher, generate
from seqserve.front.prepare import choose_handlers, prepare, read_instances
from seqserve.front.redact import redact
from seqserve.front.state import RequestState
from seqserve.front.streaming import AnswerStream, StreamedAnswer
from seqserve.front.training_pairs import training_pairs
from seqserve.port.handler import Handler, Wrapper
from seqserve.request.errors import RequestError, invalid
from seqserve.request.replies import Counts, InputToken, Predictions
from seqserve.text.listing import list_tokens


class Pipeline:
    """Runs one admitted request on one model. Its methods raise RequestError."""

    def __init__(self, state: RequestState) -> None:
        self._state = state

    async def run(self, watcher: Watcher | None = None) -> None:
        """Give every instance its answers or its error. A `watcher` gets tokens as they come."""
        state = self._state
        await self._read()
        await prepare(state)
        # A stream waits for its entities too, since an error cannot take back what it has sent.
        if state.plan.gate.rules.writes_entities or watcher or not state.model.stages.annotator:
            await annotate(state)
            await generate(state, watcher)
        else:
            await gather_or_cancel([annotate(state), generate(state)])

    def predictions(self) -> Predictions:
        """Return the reply, once it has run."""
        record_answered(self._state.instances)
        return finish.finish(self._state)

    def record_intermediate_answers(self) -> None:
        """Count the tokens of answers that go on to another model, and that no reply will have."""
        segments = (segment for handler in self.handlers for segment in handler.segments)
        tokens = sum(
            len(answer.output.tokens) for segment in segments for answer in segment.answers
        )
        finish.record_output_tokens(self._state.model.name, tokens)

    @property
    def redacts(self) -> bool:
        return self._state.plan.redaction is not None

    @property
    def wrapper(self) -> Wrapper | None:
        return self._state.wrapper

    @property
    def handlers(self) -> list[Handler]:
        return [instance.handler for instance in self._state.instances]

    @property
    def errors(self) -> list[RequestError | None]:
        return [instance.error for instance in self._state.instances]

    async def stream_tokens(self, on_update: Callable[[StreamedAnswer], None]) -> StreamedAnswer:
        """Run one instance, and report its answer as it grows, or with beams at its end."""

        def report(result: StreamedAnswer) -> None:
            if result.finish_reason:
                finish.record_warnings(result.warnings)
            on_update(result)

        stream = AnswerStream(self._state, report)
        try:
            await self.run(stream.watch)
        finally:
            finish.record_output_tokens(self._state.model.name, stream.output_tokens)
        record_answered(self._state.instances)
        return stream.close()

    async def stream_text(self, on_text: Callable[[str], None]) -> Predictions:
        """Run one instance, report each new part of its answer's text, and return the reply."""
        passes = self._state.plan.answers.passes
        if sum(decoding.num_return_sequences for decoding in passes) > 1:
            await self.run()  # which candidate comes first is only known at the end
            return self.predictions()
        tokens_reported = 0

        def report(result: StreamedAnswer) -> None:
            nonlocal tokens_reported
            text = "".join(token.text for token in result.tokens[tokens_reported:])
            tokens_reported = len(result.tokens)
            if text:
                on_text(text)

        stream = AnswerStream(self._state, report)
        await self.run(stream.watch)
        if not any(self.errors):
            stream.close()
        return self.predictions()

    async def count(self) -> Counts:
        """Return what the gate makes of each instance, and generate nothing."""
        state = self._state
        if state.plan.options.entities_only:
            raise invalid("parameters.entities_only", "has no token limit to count against")
        await self._prepare_inputs()
        counts = [await asyncio.to_thread(count_instance, instance) for instance in state.instances]
        return Counts(counts=counts)

    async def training_pairs(self, targets: list[str]) -> list[list[TrainingPair] | RequestError]:
        """Return what the model would read for each instance, with what it should write."""
        state = self._state
        await self._prepare_inputs()
        pairs = zip(state.instances, targets, strict=True)
        return [training_pairs(state, instance, target) for instance, target in pairs]

    async def tokenize(self) -> list[InputToken]:
        """Return the tokens that the model would get for one text, even if they are too many."""
        state = self._state
        if not state.model.settings.generates:
            raise invalid("inputs", "cannot be tokenized: this server has no generator")
        await self._read()
        choose_handlers(state)
        (instance,) = state.instances
        if instance.error:
            raise instance.error.copy()
        gate, fields = instance.plan.gate, instance.handler.fields
        if gate.rules.writes_entities and not state.plan.redaction:
            await find_mentions(state)
        _, kept = await asyncio.to_thread(gate.fit, fields, instance.mentions)
        return await asyncio.to_thread(list_tokens, gate.tokenizer, kept, fields["text"])

    async def _prepare_inputs(self) -> None:
        """Go as far as the model's inputs, with any entities that are written into them."""
        await self._read()
        await prepare(self._state)
        if self._state.plan.gate.rules.writes_entities:
            await annotate(self._state)

    async def _read(self) -> None:
        """Check the instances, and redact them if the request must be."""
        state = self._state
        read_instances(state)
        if state.plan.redaction:
            state.raise_instance_errors()
            await redact(state, state.plan.redaction)
