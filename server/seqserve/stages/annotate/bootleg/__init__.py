"""Bootleg 1.1.0 as an annotator: in our own code, or through the real package."""
