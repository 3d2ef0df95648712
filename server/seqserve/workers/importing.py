"""Speeds up large imports, which make many objects and little garbage to collect."""

import contextlib
import gc
from typing import Iterator

ALLOCATIONS_PER_COLLECTION = 100_000  # Python's default is 700


@contextlib.contextmanager
def infrequent_gc() -> Iterator[None]:
    """Run the garbage collector only rarely while the block runs."""
    usual_thresholds = gc.get_threshold()
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*usual_thresholds)
