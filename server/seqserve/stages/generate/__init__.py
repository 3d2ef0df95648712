"""The generate stage: token ids in, token ids out. Imported only in a worker."""
