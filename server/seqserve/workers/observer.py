"""The hooks through which a pool reports its events, so that it needs no metrics library."""

from seqserve.contract.messages import GeneratorStats


class PoolObserver:
    """Ignores every event. Subclass it to count them."""

    def on_batch(self, stage: str, size: int) -> None:
        """A worker has reported how many jobs were in its latest step."""

    def on_stats(self, stats: GeneratorStats) -> None:
        """A generator's worker has reported its work since its last report."""

    def on_replay(self, jobs: int) -> None:
        """So many jobs have failed, and will run again for callers that still wait."""

    def on_restart(self, stage: str, reason: str) -> None:
        """A worker has ended, and will be replaced."""

    def on_recovery(self, stage: str, seconds: float) -> None:
        """A slot has a serving worker again, after `seconds` with none."""
