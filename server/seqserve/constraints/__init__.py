"""Patterns, schemas and grammars, as the tokens that they allow next."""
