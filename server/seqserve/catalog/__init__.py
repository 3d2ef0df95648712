"""Catalogs of entities, which the linker searches by alias.

A catalog is a user's table (`table.py`) made into an index in memory (`index.py`) or on disk
(`store.py`), or else Bootleg's entity database (`entity_db.py`). `sources.py` opens any of them.
"""
