"""Runs a network over a paged cache, for sequences that join and leave at any step."""
