"""Remembers the inputs that were found guilty, and those whose search was left unfinished.

An input is known by its key, which is a hash of the job's payload. No caller's text is kept.
"""

from seqserve.contract.lru import LruCache
from seqserve.workers.blame import Job

MAX_BYTES = 4 << 20  # some 10,000 keys
LIFETIME_SECONDS = 3600


class Quarantine:
    """One pool's memory of bad inputs. Its length is the number that are refused at once."""

    def __init__(self) -> None:
        self._reasons = LruCache[str, str](MAX_BYTES, LIFETIME_SECONDS)
        # The shared failures and the strikes of inputs whose callers left during the search.
        self._searches = LruCache[str, tuple[int, int]](MAX_BYTES, LIFETIME_SECONDS)

    def __len__(self) -> int:
        return len(self._reasons)

    def add(self, key: str, reason: str) -> None:
        """Record that an input is guilty, and how it fails."""
        self._reasons.put(key, reason)
        self.forget_search(key)

    def reason_for(self, key: str) -> str | None:
        """Return how an input fails if it is in quarantine, and otherwise None."""
        return self._reasons.get(key)

    def save_search(self, job: Job) -> None:
        """Keep the record of a job whose caller has left, in case its input is sent again."""
        if job.shared_failures or job.strikes:
            self._searches.put(job.key, (job.shared_failures, job.strikes))

    def resume_search(self, job: Job) -> None:
        """Give a new job the record that was saved for its input, if there is one."""
        if saved := self._searches.pop(job.key):
            job.shared_failures, job.strikes = saved

    def forget_search(self, key: str) -> None:
        """Drop the record of an input that has been answered, cleared or found guilty."""
        self._searches.pop(key)
