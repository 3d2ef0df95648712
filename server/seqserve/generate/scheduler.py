"""Which jobs share the next step. Plain policy: no tensors."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Size:
    rows: int  # beams or samples
    input_tokens: int
    output_tokens: int  # the most it may produce


def padded_tokens(sizes: list[Size]) -> int:
    """Cache entries that these jobs need when every row is padded to the longest."""
    longest = max(s.input_tokens for s in sizes) + max(s.output_tokens for s in sizes)
    return sum(s.rows for s in sizes) * longest


class Scheduler:
    """Jobs that wait together start together, as far as the token budget goes."""

    def __init__(self, max_tokens: int) -> None:
        self.waiting: dict[int, Size] = {}
        self.running: dict[int, Size] = {}
        self._max_tokens = self._budget = max_tokens

    def add(self, job: int, size: Size) -> None:
        self.waiting[job] = size

    def remove(self, job: int) -> None:
        self.waiting.pop(job, None)
        self.running.pop(job, None)

    def admit(self) -> list[int]:
        """Move jobs from waiting to running, oldest first. A lone job always fits."""
        if self.running:
            return []
        for job, size in list(self.waiting.items()):
            if self.running and padded_tokens([*self.running.values(), size]) > self._budget:
                break
            self.running[job] = self.waiting.pop(job)
        return list(self.running)

    def shrink(self) -> None:
        self._budget = padded_tokens(list(self.running.values())) // 2

    def grow(self) -> None:
        """After a job has ended well. Memory may have been short only for a while."""
        self._budget = min(self._max_tokens, self._budget + max(1, self._budget // 200))
