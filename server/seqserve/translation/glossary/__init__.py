"""Glossaries: terms that must be translated in one way.

`loading` gets a request's glossary, `terms` finds its terms in a text, and `enforcement` sees to it
that the translation has them.
"""
