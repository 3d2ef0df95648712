"""Detects the language of a text, and tells which language pairs a model has."""
