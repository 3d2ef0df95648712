"""The rules for finding an input that makes workers fail, and the record that a job carries.

A failure names no input, so all of its jobs are replayed. The first replay is an ordinary batch,
because most failures have an outside cause. Jobs that share a second failure are *isolated*: each
gets a *trial*, in which it has a worker to itself. The latest to arrive goes first.

When a job fails alone it is a *suspect*, and a known good input, the *control*, runs next on the
same worker or its replacement. If the control passes, the suspect has a *strike*, and with two it
is guilty. So a guilty input causes at most four failures. If the control fails too, the fault is
the worker's, and the suspect is cleared.

A job that has failed alone and whose caller has left is an *orphan*. A few are kept so that the
search can end, and they are tried only when there is nothing else to do.

`dispatch` applies these rules.
"""

from dataclasses import dataclass, field

from seqserve.contract.messages import NO_LANE, Lane

SHARED_FAILURES_TO_ISOLATE = 2
STRIKES_TO_CONVICT = 2
# A kill is a death from outside, and gives no strike. But an input may still be its cause, since
# the kernel's OOM killer can look like someone outside.
SHARED_KILLS_TO_ISOLATE = 4
LONE_KILLS_TO_ABANDON = 8
MAX_ORPHANS = 4


@dataclass(eq=False)
class Job:
    """A job as the dispatcher sees it: whose it is and what it has been through, but no payload."""

    id: int  # rises in order of arrival. A control's is negative.
    key: str  # equal for equal inputs
    lane: Lane = NO_LANE
    shared_failures: int = 0  # failures while it ran beside other jobs
    strikes: int = 0
    shared_kills: int = 0  # deaths from outside while it ran beside other jobs
    lone_kills: int = 0  # deaths from outside while it ran alone
    last_shared_failure: int = 0  # the dispatcher's number for it, or 0 for none
    lone_failure_reason: str | None = None  # of its last failure alone
    is_orphan: bool = False
    control_of: "Job | None" = None  # the suspect, if this job is a control

    @property
    def is_isolated(self) -> bool:
        """Whether it must have a worker to itself."""
        return (
            self.strikes > 0
            or self.shared_failures >= SHARED_FAILURES_TO_ISOLATE
            or self.shared_kills >= SHARED_KILLS_TO_ISOLATE
        )

    def new_control(self) -> "Job":
        """Return a control for this suspect."""
        return Job(id=-1 - self.id, key="", control_of=self)


@dataclass
class Ruling:
    """What the dispatcher decided after an event. Its caller has to carry that out."""

    # To refuse and quarantine. The first is the one that was tried, and the rest have its input.
    guilty: list[Job] = field(default_factory=list)
    # To refuse without blame, because their workers keep being killed from outside.
    abandoned: list[Job] = field(default_factory=list)
    # Suspects whose control failed. They are queued again, and that worker is to be replaced.
    cleared: list[Job] = field(default_factory=list)
