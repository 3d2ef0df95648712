"""Begins to load the model while the front is still importing its own code.

The two take about as long as each other, and are in different processes. The real load then finds
its processes under way: see `workers/launcher.py`. If anything is wrong, that load reports it.
"""

import asyncio
import contextlib
import logging
from collections.abc import Iterator

from seqserve.contract.errors import StartError
from seqserve.front.models import stage_specs
from seqserve.settings import Settings
from seqserve.settings.listing import first_model
from seqserve.workers import launcher


@contextlib.contextmanager
def head_start(settings: Settings) -> Iterator[None]:
    """Start the first model's templates, and at the end of the block end any that were not used."""
    # A model that has to fit a budget must not load before that has been checked.
    if not (settings.models or settings.max_model_memory or settings.preload):
        logging.disable(logging.WARNING)  # or the real load would repeat each warning
        try:
            with contextlib.suppress(StartError, OSError):
                for spec in asyncio.run(stage_specs.likely_specs(first_model(settings))):
                    launcher.load_early(spec)
        finally:
            logging.disable(logging.NOTSET)
    try:
        yield
    finally:
        launcher.end_early_loads()
