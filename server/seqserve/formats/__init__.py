"""Readers of other programs' files, for both sides. None imports torch."""
