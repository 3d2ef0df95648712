"""A name that the server answers to, whether or not its model is loaded."""

import asyncio
import time
from dataclasses import dataclass, field

from seqserve.front.models.abilities import Ability
from seqserve.front.models.loaded_model import LoadedModel
from seqserve.request.replies import ModelState
from seqserve.settings import Settings
from seqserve.settings.listing import Listed
from seqserve.workers.launcher import StageSpec

FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS = 2.0, 60.0


@dataclass(eq=False)
class Entry:
    name: str
    listed: Listed
    is_pinned: bool = False  # it is never unloaded
    is_essential: bool = False  # the server ends if it cannot serve this one
    model: LoadedModel | None = None  # that new requests get
    arriving: LoadedModel | None = None
    loading: asyncio.Task[None] | None = None
    stages: list[StageSpec] | None = None  # with local folders, so that a load needs no hub
    ability: Ability | None = None  # as its last load showed
    waiting: int = 0  # requests, for its load
    is_closed: bool = False  # a caller unloaded it
    error: str = ""  # why its last load failed
    is_too_large: bool = False
    reload_error: str = ""
    retry_at: float = 0.0
    _delay: float = field(default=0.0, repr=False)

    @property
    def settings(self) -> Settings:
        return self.model.settings if self.model else self.listed.settings

    @property
    def state(self) -> ModelState:
        if self.model or self.loading:
            return "ready" if self.model else "loading"
        return "failed" if self.error or self.listed.error else "unloaded"

    @property
    def is_ready(self) -> bool:
        """Whether a request would be answered, if need be after a load."""
        if self.model:
            return all(pool.healthy for pool in self.model.stages.pools)
        return not (self.error or self.listed.error or self.is_closed)

    def fail(self, error: str, is_too_large: bool = False) -> None:
        """Requests are refused for a while, so that they cannot keep the server loading."""
        self.error, self.is_too_large, self.stages = error, is_too_large, None
        self._delay = min(2 * self._delay or FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS)
        self.retry_at = time.monotonic() + self._delay

    def forgive(self) -> None:
        self.error, self.retry_at, self._delay = "", 0.0, 0.0
