"""What multiprocessing's fork server imports once, so that a `ForkedServer` need not."""

import gc
import importlib
import sys

from seqserve.workers.importing import infrequent_gc

sys.modules["pyarrow"] = None  # as `seqserve serve` has it
with infrequent_gc():
    importlib.import_module("seqserve.api.server")
gc.freeze()  # or a fork's collections would touch, and so copy, every page
