"""`seqserve drill`: faults, injected under load into a server of its own."""
