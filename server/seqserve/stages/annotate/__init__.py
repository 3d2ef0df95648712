"""The annotate stage: text in, mentions out. Imported only in a worker."""
