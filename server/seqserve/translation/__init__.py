"""Translation, as a wrapper around the pipeline. `translate.py` has its whole flow.

The pipeline runs segments, and knows nothing of markup, placeholders or glossaries. This package
reaches the model only through a port (`seqserve/port/`). `router.py` picks a model by language
pair, and `files/` translates whole files through the router.
"""
