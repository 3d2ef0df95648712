"""The state of one request on one model, which the pipeline's steps fill in."""

from dataclasses import dataclass, field, replace

from seqserve.contract.generation import Output
from seqserve.contract.mention import Mention
from seqserve.front.admission.queue import Ticket
from seqserve.front.models.loaded_model import LoadedModel
from seqserve.front.planning.answer_rules import ForcedAnswers
from seqserve.front.planning.plan import Plan
from seqserve.port.handler import Handler, Wrapper
from seqserve.redaction.placeholders import Redaction, Restorer
from seqserve.request.context import RequestStats, current_request_id, current_stats
from seqserve.request.errors import RequestError, combine_errors
from seqserve.request.replies import Unreadable
from seqserve.request.schema import Request
from seqserve.text.detokenizer import Detokenizer


@dataclass
class InstanceState:
    """One instance. Its handler has its fields, and its segments with their answers."""

    index: int
    plan: Plan
    handler: Handler = field(default_factory=lambda: Handler({}))
    id: str | float | None = None
    target: str | None = None
    forced_answers: ForcedAnswers | None = None  # its target, or the request's choices
    mentions: list[Mention] = field(default_factory=list)
    unreadable: list[Unreadable] = field(default_factory=list)
    redaction: Redaction | None = None
    error: RequestError | None = None

    def restorer(self) -> Restorer | None:
        """Return what puts the redacted values back into one of its answers, if it is asked to."""
        if self.redaction and self.plan.redaction and self.plan.redaction.restores:
            return self.redaction.restorer(keeps_order=self.plan.style.is_translation)
        return None

    def fail_or_raise(self, error: RequestError) -> None:
        """Keep a job's error if it blames this instance. Raise any other, to fail the request."""
        if error.instance is None:
            raise error
        self.error = self.error or error.copy()

    def detokenizer(self, output: Output | None = None) -> Detokenizer:
        """Return the detokenizer for an output of one of its segments.

        It has the stop strings only if that output is the whole answer. Otherwise they are looked
        for once the segments are joined.
        """
        detokenizer = self.plan.answers.detokenizer
        if self.forced_answers and output and output.answer is not None:
            return replace(detokenizer, stop=(), verbatim=self.forced_answers.texts[output.answer])
        if detokenizer.stop and not self.handler.is_whole:
            return replace(detokenizer, stop=())
        return detokenizer


@dataclass
class RequestState:
    """An admitted and planned request."""

    model: LoadedModel
    request: Request
    ticket: Ticket
    plan: Plan
    wrapper: Wrapper | None  # None if every instance runs as it is
    instances: list[InstanceState] = field(default_factory=list)
    request_id: str = field(default_factory=current_request_id)
    stats: RequestStats = field(default_factory=current_stats)
    chars: int = 0  # in all its instances
    constraint_owner: str = ""  # the caller, unless the constraint is the model's default
    constraint_bytes: int = 0  # once compiled
    seed: int | None = None  # of its first sample

    @property
    def live_instances(self) -> list[InstanceState]:
        """The instances that have not failed."""
        return [instance for instance in self.instances if instance.error is None]

    def raise_instance_errors(self) -> None:
        """Fail the request if an instance has failed, unless `on_error` is partial."""
        errors = [instance.error for instance in self.instances if instance.error]
        if errors and self.plan.options.on_error == "fail":
            raise combine_errors(errors)
