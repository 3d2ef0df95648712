"""One request on one model. The steps fill it in: prepare, annotate, generate, finish."""

from dataclasses import dataclass, field

from seqserve.front.admission.queue import Ticket
from seqserve.front.instance import Instance
from seqserve.front.models.loaded_model import LoadedModel
from seqserve.front.planning.plan import Plan
from seqserve.request.context import RequestStats, current_request_id, current_stats
from seqserve.request.errors import combine
from seqserve.request.schema import Request


@dataclass
class RequestState:
    model: LoadedModel
    request: Request
    ticket: Ticket
    plan: Plan
    instances: list[Instance] = field(default_factory=list)
    request_id: str = field(default_factory=current_request_id)
    stats: RequestStats = field(default_factory=current_stats)
    chars: int = 0  # of all its instances
    owner: str = ""  # of its constraint: the caller, unless it is the model's default
    constraint_bytes: int = 0
    seed: int | None = None  # of its first sample

    @property
    def good(self) -> list[Instance]:
        return [instance for instance in self.instances if instance.error is None]

    def fail_early(self) -> None:
        errors = [instance.error for instance in self.instances if instance.error]
        if errors and self.plan.handling.on_error == "fail":
            raise combine(errors)
