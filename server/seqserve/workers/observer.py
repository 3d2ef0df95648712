"""How the pools report, without knowing a metrics library."""

from seqserve.contract.messages import Tally


class Observer:
    """Ignores everything. Subclass it to count."""

    def batch(self, stage: str, size: int) -> None: ...

    def tally(self, tally: Tally) -> None: ...

    def replayed(self, jobs: int) -> None: ...

    def restarted(self, stage: str, reason: str) -> None: ...

    def recovered(self, stage: str, seconds: float) -> None: ...
