"""An entry is a name that the server answers to, whether or not its model is loaded."""

import asyncio
import time
from dataclasses import dataclass, field

from seqserve.front.models.loaded_model import LoadedModel
from seqserve.port.language_pairs import SupportedPairs
from seqserve.request.replies import ModelState
from seqserve.settings import Settings
from seqserve.settings.listing import ListedModel
from seqserve.workers.launcher import StageSpec

MIN_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 2.0, 60.0  # between loads that fail


@dataclass(eq=False)
class Entry:
    """One name in the registry, with what is known of its model across loads and unloads."""

    name: str
    listed: ListedModel
    is_pinned: bool = False  # it is never unloaded
    is_essential: bool = False  # the server ends if it cannot serve this one
    model: LoadedModel | None = None  # that new requests get
    arriving: LoadedModel | None = None  # that is being loaded, perhaps to replace that one
    loading: asyncio.Task[None] | None = None
    stages: list[StageSpec] | None = None  # with local folders, so that a load needs no hub
    pairs: SupportedPairs | None = None  # its language pairs, once they are known
    waiting: int = 0  # requests that wait for its load
    is_closed: bool = False  # a caller has unloaded it
    error: str = ""  # why its last load failed
    is_too_large: bool = False
    reload_error: str = ""
    retry_at: float = 0.0  # by time.monotonic
    _backoff: float = field(default=0.0, repr=False)

    @property
    def settings(self) -> Settings:
        """The settings of the model that serves, or else those that it would be loaded with."""
        return self.model.settings if self.model else self.listed.settings

    @property
    def state(self) -> ModelState:
        if self.model:
            return "ready"
        if self.loading:
            return "loading"
        return "failed" if self.error or self.listed.error else "unloaded"

    @property
    def is_ready(self) -> bool:
        """True if a request would be answered, if need be after a load."""
        if self.model:
            return all(pool.is_healthy for pool in self.model.stages.pools)
        return not (self.error or self.listed.error or self.is_closed)

    @property
    def has_failed_reload(self) -> bool:
        """True while an old model or catalog serves, because its replacement could not load."""
        catalog = self.model.catalog if self.model else None
        return bool(self.reload_error or (catalog and catalog.get("error")))

    def fail(self, error: str, is_too_large: bool = False) -> None:
        """Note a failed load. Requests are refused for a while, so they cannot keep it loading."""
        self.error, self.is_too_large, self.stages = error, is_too_large, None
        self._backoff = min(max(2 * self._backoff, MIN_BACKOFF_SECONDS), MAX_BACKOFF_SECONDS)
        self.retry_at = time.monotonic() + self._backoff

    def reset_backoff(self) -> None:
        """Forget its failed loads, so that the next request tries again at once."""
        self.error, self.retry_at, self._backoff = "", 0.0, 0.0
